"""Vision transformers, DINOv2's among them, at any size of input."""

import functools
import math
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.core.errors import RcjaxError
from rcjax.core.sizes import Size
from rcjax.models.interpolation import along, cubic, interpolation
from rcjax.models.layers import gelu, normalise_rows, softmax_of_rows
from rcjax.models.network import Features, Layers, Network

Tokens = Float[Array, "batch tokens width"]


class LayerNorm(nn.Module):
    epsilon: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return normalise_rows(x, scale, bias, self.epsilon)


class Block(nn.Module):
    """Attention and then an MLP, each on a normalised copy that is added back."""

    heads: int
    hidden: int
    epsilon: float
    layer_scale: bool

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        batch, count, width = x.shape

        def scaled(name: str, y: Tokens) -> Tokens:
            return (
                y * self.param(name, nn.initializers.ones, (1, 1, width)) if self.layer_scale else y
            )

        y = LayerNorm(self.epsilon, name="norm1")(x)
        query, key, value = (
            nn.Dense(width, name=name)(y).reshape(batch, count, self.heads, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        y = softmax_of_rows(query * query.shape[-1] ** -0.5 @ key.mT) @ value
        x += scaled("scale1", nn.Dense(width, name="out")(y.swapaxes(1, 2).reshape(x.shape)))
        y = gelu(nn.Dense(self.hidden, name="fc1")(LayerNorm(self.epsilon, name="norm2")(x)))
        return x + scaled("scale2", nn.Dense(width, name="fc2")(y))


class ViT(Network):
    """Its layers are "tokens", then "block1" and so on, then "pooled".

    Attributes:
      depth, heads, hidden: the number of blocks, and each one's heads and the width of its MLP.
      patch: the side of the square of pixels that becomes a token. Spare pixels are dropped.
      positions: the side of the grid that the position embeddings were trained on.
      antialias: how those are resized to another: as timm does it, or else as Transformers does.
      leading: the tokens before the patches: a class token, and any registers.
      layer_scale: whether each branch ends with a gain for each channel.
      epsilon: of every normalisation.
      pooling: the embedding is the class token, the mean of the patches, or both side by side.
        A mean by itself is normalised after it is taken, and the others before.
    """

    width: int = 384
    depth: int = 12
    heads: int = 6
    hidden: int = 1536
    patch: int = 16
    positions: int = 14
    antialias: bool = True
    leading: int = 1
    layer_scale: bool = False
    epsilon: float = 1e-6
    pooling: Literal["token", "mean", "both"] = "token"

    fc_layers = ("pooled", "logits")
    embedding_layer = "pooled"

    @property
    def conv_layers(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"block{number}" for number in range(1, self.depth + 1))[-2:]

    @property
    def trained_size(self) -> int:
        return self.positions * self.patch

    def grid(self, size: Size) -> tuple[int, int]:
        return size.height // self.patch, size.width // self.patch

    def layers(self, train: bool, example_ids: Array | None) -> Layers:
        def block(name: str, x: Tokens) -> Features:
            return {
                "": Block(self.heads, self.hidden, self.epsilon, self.layer_scale, name=name)(x)
            }

        names = [f"block{number}" for number in range(1, self.depth + 1)]
        return {
            "tokens": lambda x: {"": self._tokens(x)},
            **{name: functools.partial(block, name) for name in names},
            "pooled": lambda x: {"": self._pooled(x)},
            **self.head(),
        }

    def _tokens(self, images: Array) -> Tokens:
        grid, size = self.grid(Size(*images.shape[1:3])), (self.patch, self.patch)
        if 0 in grid:
            raise RcjaxError(f"This model needs pictures of {self.patch} px or more.")
        patches = nn.Conv(self.width, size, size, "VALID", name="patches")(images)
        initial = nn.initializers.normal(0.02)
        positions = self.param(
            "positions", initial, (1, self.positions, self.positions, self.width)
        )
        for axis, side in enumerate(grid, 1):
            if side != self.positions:
                positions = along(positions, axis, self._resizing(side))
        leading = self.param("leading", initial, (1, self.leading, self.width))
        patches = (patches + positions).reshape(len(images), math.prod(grid), self.width)
        return jnp.concatenate([leading.repeat(len(images), axis=0), patches], axis=1)

    def _resizing(self, side: int) -> np.ndarray:
        """The matrix that interpolates one axis of the position embeddings to `side` tokens."""
        old = self.positions
        sources = (np.arange(side) + 0.5) * old / side - 0.5
        if self.antialias:
            return interpolation(sources, old, cubic(-0.5), max(1, old / side), inside=True)
        return interpolation(sources, old, cubic(-0.75), 1, inside=False)

    def _pooled(self, x: Tokens) -> Array:
        norm = LayerNorm(self.epsilon, name="norm")
        if self.pooling == "both":
            x = norm(x)
            return jnp.concatenate([x[:, 0], x[:, self.leading :].mean(axis=1)], axis=-1)
        return norm(x[:, 0] if self.pooling == "token" else x[:, self.leading :].mean(axis=1))
