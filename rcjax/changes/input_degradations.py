"""The degradations of a photo, for one picture inside the compiled step.

Each takes pixels from 0 to 255, a strength that may be traced, and a random key.
"""

import io

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import fft
from jaxtyping import Array, Float
from PIL import Image

Pixels = Float[Array, "side side channels"]

_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]])


def blur(pixels: Pixels, sigma: Array, _: Array) -> Pixels:
    places = jnp.arange(len(pixels))
    return _filtered(pixels, _shares(jnp.exp(-0.5 * (_offsets(places, places) / sigma) ** 2)))


def add_noise(pixels: Pixels, sigma: Array, key: Array) -> Pixels:
    return jnp.clip(pixels + sigma * jax.random.normal(key, pixels.shape), 0, 255)


def darken(pixels: Pixels, fraction: Array, _: Array) -> Pixels:
    return jnp.rint(pixels * fraction)


def lose_detail(pixels: Pixels, fraction: Array, _: Array) -> Pixels:
    """Shrinks the picture and enlarges it again, as preprocessing does to a small photo."""
    centres, count = jnp.arange(len(pixels)) + 0.5, jnp.maximum(1, jnp.rint(fraction * len(pixels)))
    apart = abs(_offsets(centres, centres * count / len(pixels)))  # [small, large]
    near, far = (1.5 * apart - 2.5) * apart**2 + 1, -0.5 * (apart - 1) * (apart - 2) ** 2
    bicubic = jnp.select([apart < 1, apart < 2], [near, far])
    exists = (centres < count)[:, None]
    down = _shares(jnp.where(exists, bicubic, 1))
    up = _shares((exists * jnp.maximum(0, 1 - apart)).T)
    return jnp.clip(_filtered(pixels, jnp.matmul(up, down, precision="highest")), 0, 255)


def compress(pixels: Pixels, quality: Array, _: Array) -> Pixels:
    """JPEG's losses: colour at half the size, and rounded frequencies in blocks of 8 pixels."""
    side, quality = len(pixels), jnp.maximum(1, jnp.rint(quality))
    pixels = jnp.pad(pixels, [(0, -side % 16)] * 2 + [(0, 0)], "edge") - 128
    percent = jnp.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    of_light, of_colour = jnp.clip((_jpeg_steps() * percent + 50) // 100, 1, 255)
    if pixels.shape[-1] == 1:
        pixels = _quantised(pixels, of_light)
    else:
        light, colour = jnp.split(jnp.matmul(pixels, _TO_YCBCR.T, precision="highest"), [1], -1)
        small = colour.reshape(len(colour) // 2, 2, -1, 2, 2).mean(axis=(1, 3))
        colour = jax.image.resize(_quantised(small, of_colour), colour.shape, "bilinear")
        planes = jnp.concatenate([_quantised(light, of_light), colour], -1)
        pixels = jnp.matmul(planes, np.linalg.inv(_TO_YCBCR).T, precision="highest")
    return jnp.clip(pixels[:side, :side] + 128, 0, 255)


def _jpeg_steps() -> np.ndarray:
    """The standard's two tables, which a file of quality 50 holds unscaled."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG", quality=50)
    tables = Image.open(file).quantization  # type: ignore[attr-defined]
    return np.reshape([tables[0], tables[1]], (2, 1, 8, 1, 8, 1))


def _quantised(planes: Array, steps: Array) -> Array:
    blocks = planes.reshape(len(planes) // 8, 8, len(planes) // 8, 8, -1)
    rounded = steps * jnp.rint(fft.dctn(blocks, axes=(1, 3), norm="ortho") / steps)
    return jnp.clip(fft.idctn(rounded, axes=(1, 3), norm="ortho"), -128, 127).reshape(planes.shape)


def _offsets(rows: Array, columns: Array) -> Array:
    return rows[:, None] - columns[None]


def _shares(weights: Array) -> Array:
    return weights / weights.sum(axis=1, keepdims=True)


def _filtered(pixels: Pixels, weights: Float[Array, "side side"]) -> Pixels:
    return jnp.einsum("ai,bj,ijc->abc", weights, weights, pixels, precision="highest")
