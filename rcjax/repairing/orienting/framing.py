"""Turns a whole photo upright inside a model's input, for a task that must lose none of it."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from rcjax.core.geometry import Affine, turning, warp
from rcjax.core.sizes import Size
from rcjax.data.preprocessing import Preprocessing
from rcjax.repairing.orienting.pixels import COSINES, SINES, Pictures
from rcjax.repairing.padding import extents


def about_centre(degrees: Int[Array, "batch"]) -> Affine:
    """Undoes each picture's turn."""
    return turning(jnp.asarray(COSINES)[degrees], -jnp.asarray(SINES)[degrees])


def setting_upright(fit: Preprocessing, pixels: Pictures, degrees: Int[Array, "batch"]) -> Affine:
    """Undoes each photo's turn, and scales it until it just fits."""
    (height, width), size = (x.length for x in extents(fit, pixels)), fit.input_size
    cos, sin = abs(jnp.asarray(COSINES)[degrees]), abs(jnp.asarray(SINES)[degrees])
    across, down = (
        size.width / (cos * width + sin * height),
        size.height / (sin * width + cos * height),
    )
    scaling = (
        Affine.scaling(across, down) if fit.squash else Affine.scaling(jnp.minimum(across, down))
    )
    matrix = (scaling @ about_centre(degrees) @ _centring(fit, pixels)).matrix
    return Affine(jnp.where((degrees > 0)[:, None, None], matrix, jnp.eye(3)[None]))


def warped(fit: Preprocessing, pixels: Pictures, affine: Affine) -> Pictures:
    """What the photo doesn't cover is padding, or else mid-grey."""
    level = 128 if fit.letterbox is None else fit.letterbox
    return warp(pixels - level, affine) + level


@functools.partial(jax.jit, static_argnums=0)
def photo_square(fit: Preprocessing, pixels: Pictures) -> Pictures:
    """The photo's central square. Its padding would tell which way a picture has been turned."""
    side = min(fit.input_size)
    zoom = Affine.scaling(side / jnp.minimum(*(x.length for x in extents(fit, pixels))))
    return warp(pixels, zoom @ _centring(fit, pixels), shape=Size.of(side))


def _centring(fit: Preprocessing, pixels: Pictures) -> Affine:
    pairs = zip(fit.input_size, extents(fit, pixels), strict=True)
    down, across = ((side - x.length) / 2 - x.start for side, x in pairs)
    return Affine.translation(across, down)
