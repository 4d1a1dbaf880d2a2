"""Finds a letterbox's padding from the pixels alone, as a drop-in file is told nothing else."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.data.preprocessing import Preprocessing

Pictures = Float[Array, "batch height width channels"]


class Extent(NamedTuple):
    """Where the photo lies along one axis of each picture, in pixels."""

    start: Float[Array, "batch"]
    length: Float[Array, "batch"]


def photo_mask(letterbox: int | None, pixels: Any) -> Any:
    """[batch, height, width, 1]: 0 in rows and columns of padding, else 1. None if there is none.

    It takes NumPy's arrays too, and then gives booleans.
    """
    if letterbox is None:
        return None
    rows, columns = _lines(letterbox, pixels)
    return rows & columns if isinstance(pixels, np.ndarray) else jnp.float32(rows) * columns


def extents(fit: Preprocessing, pixels: Pictures) -> list[Extent]:
    """Down, and across."""
    if fit.letterbox is None:
        return [
            Extent(jnp.zeros(len(pixels)), jnp.full(len(pixels), 1.0 * n)) for n in fit.input_size
        ]
    found = []
    for lines in _lines(fit.letterbox, pixels):
        lines = jnp.float32(lines).reshape(len(pixels), -1)
        start, end = lines.argmax(axis=1), lines.shape[1] - lines[:, ::-1].argmax(axis=1)
        found.append(Extent(jnp.float32(start), jnp.float32(end - start)))
    return found


def mirrored(fit: Preprocessing, pixels: Pictures) -> Pictures:
    """Puts the photo in the middle, and its mirror images in place of the padding.

    What measures blur or noise then sees no flat part, and nothing of the photo's proportions.
    """
    if fit.letterbox is None:
        return pixels
    for axis, extent in enumerate(extents(fit, pixels)):
        side, (start, length) = pixels.shape[1 + axis], (x[:, None] for x in extent)
        places = np.arange(side, dtype=np.float32)[None] + 0.5 - jnp.floor((side - length) / 2)
        places -= 2 * length * jnp.round(places / (2 * length))
        lines = (start + abs(places)).astype(jnp.int32)
        pixels = jax.vmap(lambda x, i, axis=axis: jnp.take(x, i, axis, mode="clip"))(pixels, lines)
    return pixels


def _lines(letterbox: int, pixels: Any) -> list[Any]:
    # Half a level is for the rounding of a server's normalising.
    axes = (2, 3), (1, 3)
    lows, highs = ([f(axis=x, keepdims=True) for x in axes] for f in (pixels.min, pixels.max))
    bounds = zip(lows, highs, strict=True)
    return [(low < letterbox - 0.5) | (high > letterbox + 0.5) for low, high in bounds]
