"""RC-CNN's baselines that change the network. Each rewrites a chain of layers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array
from ml_collections import ConfigDict

from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.core.geometry import Affine, resize, warp
from rcjax.core.sizes import Size
from rcjax.models.cpu_kernels.convolution import conv
from rcjax.models.network import Features, Layer, Layers

Rewrite = Callable[[Layers, bool], Layers]

_SCALES = tuple(2 ** (j / 3) for j in range(-2, 4))


def from_scratch(model: ConfigDict) -> Rewrite:
    if model.baseline == "st":
        return SpatialTransformer(model.localiser_gain)
    return {"si": scale_invariant, "ti": transform_invariant}[model.baseline]


def scale_invariant(layers: Layers, train: bool) -> Layers:
    """SI-CNN: each kernel gives its largest response over six scales. It adds no parameters."""
    return _around_convolutions(layers, over_scales)


def over_scales(convolve: Callable[[Array], Array], x: Array) -> Array:
    """Resizes, convolves and resizes back, for each scale, and takes the maximum."""
    best = convolve(x)
    for scale in _SCALES:
        if (side := round(x.shape[1] * scale)) != x.shape[1]:
            y = convolve(resize(x, side))
            y = resize(y, max(1, round(y.shape[1] * x.shape[1] / side)))
            # Negative padding crops. A scale has no say where its map doesn't reach.
            lack = best.shape[1] - y.shape[1]
            margins = (lack // 2, lack - lack // 2, 0)
            y = jax.lax.pad(y, y.dtype.type(-jnp.inf), [(0, 0, 0), margins, margins, (0, 0, 0)])
            best = jnp.maximum(best, y)
    return best


def transform_invariant(layers: Layers, train: bool) -> Layers:
    """TI-CNN: in training, each convolution's output is warped, by one draw for the whole batch."""

    def warped(convolve: nn.Conv, x: Array) -> Array:
        return randomly_warped(convolve(x), convolve.make_rng("dropout"))

    return _around_convolutions(layers, warped) if train else layers


def randomly_warped(maps: Array, key: Array) -> Array:
    return warp(maps, TRAIN_TRANSFORMS["RTS"].affine(key, Size(*maps.shape[1:3])))


@dataclasses.dataclass(frozen=True)
class SpatialTransformer:
    """ST-CNN: the network reads its input through a warp that a `Localiser` predicts."""

    gain: float

    def __call__(self, layers: Layers, train: bool) -> Layers:
        localiser = Localiser(self.gain, name="localiser")
        return {"warped": lambda x: {"": warp(x, localiser(x, train))}, **layers}


class Localiser(nn.Module):
    """Predicts an affine map from a thumbnail, starting with the identity.

    Attributes:
      gain: scales its departure from the identity, which slows it as a lower rate would.
    """

    gain: float

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Affine:
        batch, side, _, channels = x.shape
        x = jax.image.resize(x.astype(jnp.float32), (batch, 28, 28, channels), "bilinear")
        for name, width in {"Conv_0": 8, "Conv_1": 16}.items():  # Checkpoints hold these names.
            x = nn.relu(conv(width, 5, stride=2, train=train, name=name)(x))
        x = nn.relu(nn.Dense(32, name="Dense_0")(x.reshape(batch, -1)))
        top_rows = nn.Dense(6, kernel_init=nn.initializers.zeros, name="Dense_1")(x)
        top_rows = top_rows.reshape(batch, 2, 3)
        top_rows *= self.gain * jnp.array([[[1, 1, side / 2]]])  # Shifts are in pixels.
        return Affine(jnp.eye(3)[None] + jnp.pad(top_rows, ((0, 0), (0, 1), (0, 0))))


def _around_convolutions(layers: Layers, around: Callable[[nn.Conv, Array], Array]) -> Layers:
    inside = False  # `around` calls the convolution itself, and that must go through.

    def intercept(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        nonlocal inside
        if inside or not isinstance(context.module, nn.Conv) or context.method_name != "__call__":
            return call(*args, **kwargs)
        inside = True
        y = around(context.module, *args)
        inside = False
        return y

    def run(layer: Layer, x: Array) -> Features:
        with nn.intercept_methods(intercept):
            return layer(x)

    return {name: functools.partial(run, layer) for name, layer in layers.items()}
