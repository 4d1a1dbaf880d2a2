"""The first lens of a stack: a small network from a spoiled picture to the clean one."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Shaped

from rcjax.core.backends import paced
from rcjax.repairing.ridge import Linear, random_linear

_LEVELS = 64  # Of 255, in one unit of the network's input and output.
_PATCH, _PATCHES = 12, 16  # A step trains on so many squares, of so many blocks a side.
_STEPS, _FEWEST_STEPS, _EPOCHS, _RATE = 1200, 150, 6, 0.02
_OUTPUT_GAIN = 0.2  # Muon moves every layer equally far, which is too far for the last.

Pictures = Shaped[Array | np.ndarray, "photos side side channels"]


class Size(NamedTuple):
    """The side of a block of pixels, the network's channels, and its residual layers."""

    block: int
    width: int
    depth: int


class Layers(NamedTuple):
    """All are 3x3 convolutions but `skip`, and the second of each residual pair."""

    skip: Linear
    first: Linear
    residual: list[tuple[Linear, Linear]]
    last: Linear


class PixelLens(NamedTuple):
    """It sees a square block of pixels as one position, which makes it cheap and far-sighted.

    Attributes:
      whitening: raises a block's faint detail, which is all that blur leaves of an edge.
      layers: give what is added to the block.
    """

    whitening: Linear
    layers: Layers

    def __call__(self, pixels: Pictures) -> Array:
        return self.unclipped(pixels).clip(0, 255)

    def unclipped(self, pixels: Pictures) -> Array:
        side, channels = pixels.shape[2:]
        block = round((len(self.whitening.kernel) / channels) ** 0.5)
        seen = self.whitening(_in_blocks(pixels, block))
        skip, first, residual, last = self.layers
        x = first.convolve(seen)
        for spread, mix in residual:
            x += mix(jax.nn.relu(spread.convolve(x)))
        added = _in_pixels(skip(seen) + _OUTPUT_GAIN * last.convolve(x), block)
        return _LEVELS * added[:, :side, :side] + pixels


def _in_blocks(pixels: Pictures, block: int) -> Array:
    count, side, _, channels = pixels.shape
    spare, across = -side % block, -(-side // block)
    x = jnp.pad(jnp.float32(pixels), [(0, 0), (0, spare), (0, spare), (0, 0)]) / _LEVELS
    x = x.reshape(count, across, block, across, block * channels).swapaxes(2, 3)
    return x.reshape(count, across, across, -1)


def _in_pixels(blocks: Array, block: int) -> Array:
    count, across = blocks.shape[:2]
    x = blocks.reshape(count, across, across, block, -1).swapaxes(2, 3)
    return x.reshape(count, across * block, across * block, -1)


def train_pixel_lens(
    changed: np.ndarray,
    clean: np.ndarray,
    size: Size,
    rng: np.random.Generator,
    start: PixelLens | None = None,
) -> PixelLens:
    """From `start`, which is the lens for a nearby strength, it takes half as many steps."""
    count, side = changed.shape[:2]
    patch = min(side, _PATCH * size.block)
    steps = np.clip(_EPOCHS * count * side**2 // (_PATCHES * patch**2), _FEWEST_STEPS, _STEPS)
    lens = start or _linear_lens(changed[:64], clean[:64], size, rng)
    state, margin = _optimizer().init(lens.layers), size.block * (patch < side)
    for left in np.linspace(1, 0, steps // 2 if start else steps, endpoint=False):
        photos = rng.integers(count, size=_PATCHES)
        corners = rng.integers(side - patch + 1, size=(2, _PATCHES))
        squares = [
            np.stack(
                [
                    x[i, y0 : y0 + patch, x0 : x0 + patch]
                    for i, y0, x0 in zip(photos, *corners, strict=True)
                ]
            )
            for x in (changed, clean)
        ]
        rate = _RATE * min(left, 0.2 + 16 * (1 - left))
        lens, state = paced(_step(lens, state, rate, *squares, margin=margin))
    return lens


def _linear_lens(
    changed: np.ndarray, clean: np.ndarray, size: Size, rng: np.random.Generator
) -> PixelLens:
    """The best linear map of single blocks, which is all that a change of colours needs."""
    x, y = (np.asarray(_in_blocks(z, size.block), np.float64) for z in (changed, clean))
    x, y, values = x.reshape(-1, x.shape[-1]), y.reshape(-1, x.shape[-1]), x.shape[-1]
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x.T)))
    gains = (variances.clip(0) + 1e-4) ** -0.25  # Whitening in full would be mostly noise.
    kernel = axes * gains / np.sqrt(np.mean(gains**2 * variances) + 1e-6)
    seen = (x - x.mean(axis=0)) @ kernel
    skip = np.linalg.solve(
        seen.T @ seen / len(x) + 1e-3 * np.eye(values), seen.T @ (y - x) / len(x)
    )

    layer, width = functools.partial(random_linear, rng), size.width
    layers = Layers(
        skip=Linear(jnp.float32(skip), jnp.float32(np.mean(y - x, axis=0))),
        first=layer(9 * values, width),
        residual=[(layer(9 * width, width), layer(width, width)) for _ in range(size.depth)],
        last=Linear(jnp.zeros((9 * width, values)), jnp.zeros(values)),
    )
    return PixelLens(Linear(jnp.float32(kernel), jnp.float32(-x.mean(axis=0) @ kernel)), layers)


def _optimizer() -> optax.GradientTransformation:
    """Its rate is applied afterwards, so that one compiled step serves runs of any length."""
    return optax.contrib.muon(1.0, beta=0.9)


@functools.partial(jax.jit, static_argnames="margin")
def _step(
    lens: PixelLens, state: Any, rate: Float[Array, ""], changed: Array, clean: Array, margin: int
) -> tuple[PixelLens, Any]:
    def loss(layers: Layers) -> Array:
        errors = lens._replace(layers=layers).unclipped(changed) - clean
        inner = errors[:, margin : -margin or None, margin : -margin or None]
        return jnp.sqrt(jnp.square(inner).mean(axis=(1, 2, 3)) + 4).mean()  # Each square counts.

    updates, state = _optimizer().update(jax.grad(loss)(lens.layers), state, lens.layers)
    updates = updates._replace(skip=optax.tree.scale(_OUTPUT_GAIN, updates.skip))
    return lens._replace(layers=optax.tree.add_scale(lens.layers, rate, updates)), state
