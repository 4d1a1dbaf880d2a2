"""Blurring and resampling. A step multiplies by matrices of weights, where a photo uses Pillow."""

import dataclasses
import math
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float
from PIL import Image, ImageFilter

from rcjax.changes.degradation import Family, Random


def blur(pixels: Array, sigma: float, rng: Random) -> Array:
    def weights(length: int) -> Array:
        return _normalised(jnp.exp(-0.5 * (_distances(length, 1) / sigma) ** 2))

    return _filtered(pixels, weights)


def shrink(pixels: Array, fraction: float, rng: Random) -> Array:
    """Shrinks the picture and enlarges it again, as preprocessing does to a small photo."""

    def weights(length: int) -> Array:
        count = jnp.maximum(1, jnp.rint(fraction * length))
        x, exists = _distances(length, count / length), (jnp.arange(length) < count)[:, None]
        near, far = (1.5 * x - 2.5) * x**2 + 1, -0.5 * (x - 1) * (x - 2) ** 2
        bicubic = _normalised(jnp.where(exists, jnp.select([x < 1, x < 2], [near, far]), 1))
        bilinear = _normalised((exists * jnp.maximum(0, 1 - x)).T)
        return jnp.matmul(bilinear, bicubic, precision="highest")

    return _filtered(pixels, weights)


def pixelate(pixels: Array, side: float, rng: Random) -> Array:
    """Gives each block its mean colour. Where `side` isn't whole, the blocks differ by a pixel."""

    def weights(length: int) -> Array:
        block = jnp.floor((jnp.arange(length) + 0.5) * jnp.ceil(length / side) / length)
        return _normalised(jnp.float32(block[:, None] == block[None]))

    return _filtered(pixels, weights)


def _filtered(pixels: Array, weights: Callable[[int], Float[Array, "length length"]]) -> Array:
    rows, columns = map(weights, pixels.shape[:2])
    return jnp.einsum("ai,bj,ijc->abc", rows, columns, pixels, precision="highest")


def _distances(length: int, scale: float | Array) -> Float[Array, "scaled original"]:
    """Between the centres of the pixels along one axis, and those of a scaled copy."""
    centres = jnp.arange(length) + 0.5
    return abs(centres[:, None] - scale * centres[None])


def _normalised(weights: Array) -> Array:
    return weights / weights.sum(axis=1, keepdims=True)


def _shrink_image(image: Image.Image, fraction: float) -> Image.Image:
    width, height = (max(1, round(fraction * side)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def _pixelate_image(image: Image.Image, side: float) -> Image.Image:
    width, height = (math.ceil(length / side) for length in image.size)
    small = image.resize((width, height), Image.Resampling.BOX)
    return small.resize(image.size, Image.Resampling.NEAREST)


BLUR = Family(
    blur,
    default=3,
    limit=1000,
    meaning="the Gaussian's standard deviation in pixels",
    description="a blur of {} px",
    narrow_bands=True,
    with_pillow=lambda image, sigma: image.filter(ImageFilter.GaussianBlur(sigma)),
)
HALF = Family(
    shrink,
    default=1 / 2,
    limit=1,
    meaning="the fraction of the side that is left",
    description="shrinking to {} of the size",
    default_description="shrinking to half the size",
    with_pillow=_shrink_image,
)
THIRD = dataclasses.replace(
    HALF, default=1 / 3, default_description="shrinking to a third of the size"
)
PIXELATE = Family(
    pixelate,
    default=3,
    floor=1,
    limit=1000,
    meaning="the side of a block in pixels",
    description="pixelation in blocks of {} px",
    with_pillow=_pixelate_image,
)
