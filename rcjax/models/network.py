"""What every model has in common: a chain of named layers."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.changes.change import example_keys
from rcjax.core.sizes import Size

Features = dict[str, Array]
# A layer returns its output under "", and any inner values worth seeing under other names.
Layer = Callable[[Array], Features]
Layers = dict[str, Layer]


def layer_names(features: Iterable[str]) -> list[str]:
    """The layers' own outputs among the names of features, without their inner values.

    >>> layer_names(["stem", "stage1/inner", "stage1", "encoder/block1"])
    ['stem', 'stage1', 'encoder/block1']
    """
    names = list(features)
    return [name for name in names if name.rpartition("/")[0] not in names]


def dropout(x: Array, key: Array, example_ids: Array | None) -> Array:
    """Drops half of the values. Rows with the same id get the same mask."""
    keys = example_keys(key, jnp.arange(len(x)) if example_ids is None else example_ids)
    keep = jax.vmap(lambda key: jax.random.bernoulli(key, 0.5, x.shape[1:]))(keys)
    return jnp.where(keep, 2 * x, 0)


class Network(nn.Module):
    """A network that can be run whole, or from one named feature to another.

    Attributes:
      num_classes: the number of logits. An imported network without a head has 0.
      width: the channels of the first layer. Every other layer's size is in proportion.
      dtype: of the computation. Parameters and logits are always float32.
      axis_name: the mapped axis over which batch statistics are shared in training.
      rewrite: (layers, train) -> the layers to run instead. The papers' baselines use it.
      last_frozen: BatchNorm's statistics stay fixed in this layer and those before it.
      keeps_statistics: whether they stay fixed in every layer.
    """

    num_classes: int
    width: int
    dtype: Any = jnp.float32
    axis_name: str | None = None
    rewrite: Callable[[Layers, bool], Layers] | None = None
    last_frozen: str | None = None
    keeps_statistics: bool = False

    conv_layers: ClassVar[tuple[str, ...]]  # Where RC-CNN puts its Conv losses.
    fc_layers: ClassVar[tuple[str, ...]]  # Where it puts its FC losses.
    embedding_layer: ClassVar[str]
    min_input_size: ClassVar[int] = 1  # In pixels, on the shorter side.

    def layers(self, train: bool, example_ids: Array | None) -> Layers:
        """The layers by name, in order. The last is "logits", if there is a head."""
        raise NotImplementedError

    def head(self) -> Layers:
        """A linear classifier, or nothing if there are no classes."""
        if not self.num_classes:
            return {}
        return {
            "logits": lambda x: {"": nn.Dense(self.num_classes, dtype=self.dtype, name="logits")(x)}
        }

    @property
    def trained_size(self) -> int | None:
        """The side of the square input that the network was trained on, if its weights show it."""
        return None

    def grid(self, size: Size) -> tuple[int, int] | None:
        """The rows and columns of tokens for an input of this size, or None for a CNN."""
        return None

    @nn.compact
    def __call__(
        self,
        x: Array,
        *,
        train: bool = False,
        example_ids: Array | None = None,
        after: str | None = None,
        until: str | None = None,
    ) -> tuple[Array, Features]:
        """Returns the output of the last layer run, and the features of all of them.

        Args:
          x: normalised NHWC images, or the output of the layer `after`.
          train: whether to use dropout and batch statistics.
          example_ids: rows with the same id get the same dropout masks.
          after, until: run only the layers after the first, up to and including the second.
        """
        layers = self.layers(train, example_ids)
        layers = self.rewrite(layers, train) if self.rewrite else layers
        names = list(layers)
        features = {}
        x = x.astype(self.dtype)
        until = until or names[-1]
        for name in names[names.index(after) + 1 if after else 0 : names.index(until) + 1]:
            for part, value in layers[name](x).items():
                features[f"{name}/{part}" if part else name] = value
            x = features[name]
        return x.astype(jnp.float32) if until == "logits" else x, features
