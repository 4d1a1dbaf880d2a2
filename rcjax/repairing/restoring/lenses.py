"""The kinds of lens: on the pixels, on a feature map, on tokens, and a linear one for all three."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.models.layers import gelu
from rcjax.repairing.layers import KERNEL_INIT, Dense
from rcjax.repairing.parts import storable
from rcjax.repairing.restoring.map_layers import (
    Maps,
    convolve,
    lens_blocks,
    lens_edges,
    lens_pixels,
    lens_token_mean,
)

OUTPUT_GAIN = 0.2  # Muon moves every layer equally far, which is too far for a pixel lens's last.
_LEVELS = 64  # Of 255, in one unit of a pixel lens's input and output.
_TOKEN_GAIN = 0.3

Tokens = Float[Array, "batch tokens width"]


@storable("pixel_lens")
class PixelLens(nn.Module):
    """A small residual network from degraded pixels to clean ones, from 0 to 255.

    It sees a square block of pixels as one position, which makes it cheap and far-sighted. A fixed
    whitening first raises a block's faint detail, which is all that blur leaves of an edge.

    Attributes:
      block: the side of a block.
      width, depth: the network's channels, and its number of residual layers.
      rank: its first and last convolutions see a block in so many components, if not in full. Few
        are needed, as a block's pixels are much alike.
    """

    block: int
    width: int
    depth: int
    rank: int | None = None

    @nn.compact
    def __call__(self, pixels: Maps, train: bool = False) -> Maps:
        """In training the result isn't clipped, so that every pixel has a gradient."""
        blocks = lens_blocks(jnp.float32(pixels), self.block)
        values, zeros = blocks.shape[-1], nn.initializers.zeros
        kernel = self.variable("constants", "whitening", jnp.eye, values)
        bias = self.variable("constants", "offset", jnp.zeros, values)
        seen = blocks @ (kernel.value / _LEVELS) + bias.value[None, None, None]

        x = Dense(self.rank, name="down")(seen) if self.rank else seen
        x = _conv(self.width, kernel_init=KERNEL_INIT, name="first")(x)
        for n in range(self.depth):
            hidden = _conv(self.width, kernel_init=KERNEL_INIT, name=f"conv{n}")(x)
            x += Dense(self.width, name=f"mix{n}")(nn.relu(hidden))
        if self.rank:
            x = _conv(self.rank, kernel_init=KERNEL_INIT, name="last")(x)
            x = Dense(values, kernel_init=zeros, name="up")(x)
        else:
            x = _conv(values, kernel_init=zeros, name="last")(x)
        # Each factor follows a layer, so that a runtime can fold it into the weights.
        added = _LEVELS * OUTPUT_GAIN * x
        added += _LEVELS * Dense(values, kernel_init=zeros, name="skip")(seen)

        restored = lens_pixels(added, pixels, self.block) + pixels
        return restored if train else restored.clip(0, 255)


def to_blocks(pixels: Maps | np.ndarray, block: int) -> Maps:
    """What a pixel lens whitens."""
    return lens_blocks(jnp.float32(pixels), block) / _LEVELS


def _conv(channels: int, **options: Any) -> nn.Conv:
    def padded(x: Maps, kernel: Array, *_: Any, **__: Any) -> Maps:
        return convolve(x, kernel, 1)

    return nn.Conv(channels, (3, 3), conv_general_dilated=padded, **options)


@storable("map_lens")
class MapLens(nn.Module):
    """A 1x1 convolution on each position, plus a 3x3 one on its neighbourhood.

    It is linear in its parameters, so `least_squares` solves for them.

    Attributes:
      channels: of the map.
      components: it sees a neighbourhood in so many principal components, if they are fewer.
      rectified: whether the host passes the map through a ReLU, which the lens then does too.
    """

    channels: int
    components: int
    rectified: bool

    def setup(self) -> None:
        self.knee = self.variable("constants", "knee", jnp.zeros, (1, 1, 1, self.channels))
        if self.components < self.channels:
            self.basis = self.variable(
                "constants", "basis", jnp.eye, self.channels, self.components
            )
        self.centre = nn.Dense(self.channels, use_bias=False)
        self.around = _conv(self.channels)

    def __call__(self, x: Maps) -> Maps:
        return self._activated(
            self.centre(self.centre_input(x)) + self.around(self.around_input(x))
        )

    def centre_input(self, x: Maps) -> Maps:
        """The map, and by how much each channel is above its knee, so the lens can bend there."""
        return jnp.concatenate([x, nn.relu(x - self.knee.value)], axis=-1)

    def around_input(self, x: Maps) -> Maps:
        x = self._activated(x)
        return x @ self.basis.value if self.components < self.channels else x

    def _activated(self, x: Maps) -> Maps:
        return nn.relu(x) if self.rectified else x


@storable("linear_lens")
class LinearLens(nn.Module):
    """A convolution of pixels, a feature map or tokens, which keeps their shape.

    Attributes:
      window: the kernel's side. Over 1, the edges are repeated.
      rectified: whether the host passes the values through a ReLU, which the lens then does too.
      leading: the number of tokens that are no part of the picture, and stay as they are.
    """

    channels: int
    window: int
    rectified: bool = False
    leading: int = 0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = self.window, self.window, self.channels, self.channels
        kernel = self.param("kernel", nn.initializers.zeros, shape)
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        if margin := self.window // 2:
            y = convolve(lens_edges(x, margin), kernel, 0)
        else:
            y = x @ kernel[0, 0]
        y += jnp.expand_dims(bias, range(x.ndim - 1))
        if self.leading:
            y = jnp.concatenate([x[:, : self.leading], y[:, self.leading :]], axis=1)
        return nn.relu(y) if self.rectified else y


@storable("token_lens")
class TokenLens(nn.Module):
    """A bottleneck whose output is added to each token, on the scale of the picture's tokens."""

    width: int

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        standard, spread = standardised(x)
        hidden = gelu(nn.Dense(self.width, name="down")(standard))
        added = nn.Dense(x.shape[-1], kernel_init=nn.initializers.zeros, name="up")(hidden)
        return x + _TOKEN_GAIN * lens_token_mean(spread) * added


def standardised(x: Tokens) -> tuple[Tokens, Array]:
    """Each token with a mean of 0 and a spread of 1, and the spread that it had."""
    x = x - x.mean(axis=-1, keepdims=True)
    spread = jnp.sqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)
    return x / spread, spread
