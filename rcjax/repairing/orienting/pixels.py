"""What the orienter does to pixels: turning each picture back by its own angle, and resizing."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rcjax.core.geometry import sample, turn
from rcjax.core.sizes import Size
from rcjax.models.interpolation import along, interpolation, linear

Pictures = Float[Array, "batch height width channels"]

# From a table, so that quarter turns are exact, and every runtime reads the same pixels.
COSINES = np.cos(np.radians(np.arange(360))).round(12).astype(np.float32)
SINES = np.roll(COSINES, 90)


@jax.jit
def quarters_undone(pixels: Pictures, degrees: Int[Array, "batch"]) -> Pictures:
    """For square pictures, and multiples of 90 degrees."""
    result = pixels
    for quarters in (1, 2, 3):
        result = jax.vmap(jnp.where)(degrees == 90 * quarters, turn(pixels, -quarters), result)
    return result


@functools.partial(jax.jit, static_argnames="reflect")
def angles_undone(pixels: Pictures, degrees: Int[Array, "batch"], *, reflect: bool) -> Pictures:
    """For 0 to 359 degrees. Emptied corners get a reflection, or else the border's mean colour."""
    middles = [(side - 1) / 2 for side in pixels.shape[2:0:-1]]  # Across, and down.
    y, x = np.indices(pixels.shape[1:3], np.float32)
    x, y = x - middles[0], y - middles[1]

    def undo(picture: Array, cos: Array, sin: Array) -> Array:
        places = list(zip((cos * x + sin * y, cos * y - sin * x), middles, strict=True))
        if reflect:
            inside = (m + jnp.where(abs(p) > m, 2 * m * jnp.sign(p) - p, p) for p, m in places)
            return sample(picture, *inside)
        border = jnp.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]])
        across, down = (jnp.clip(m + 1 - abs(p), 0, 1) for p, m in places)
        fill = (1 - across * down)[..., None] * border.mean(axis=0)[None, None]
        return sample(picture, *(m + p for p, m in places)) + fill

    return jax.vmap(undo)(pixels, jnp.asarray(COSINES)[degrees], jnp.asarray(SINES)[degrees])


def central_square(pixels: Pictures) -> Pictures:
    side = min(pixels.shape[1:3])
    top, left = ((length - side) // 2 for length in pixels.shape[1:3])
    return pixels[:, top : top + side, left : left + side]


def resized(pixels: Pictures, size: Size) -> Pictures:
    """Antialiased just enough that halving is the mean of each two pixels."""
    for axis, new in enumerate(size, 1):
        if (old := pixels.shape[axis]) != new:
            sources = (np.arange(new) + 0.5) * old / new - 0.5
            weights = interpolation(sources, old, linear, max(1, 0.75 * old / new), inside=True)
            pixels = along(pixels, axis, weights)
    return pixels


def disc(side: int, radius: float) -> Float[np.ndarray, "side side"]:
    """1 within `radius` times the side of the centre, and 0 beyond."""
    y, x = np.indices((side, side), np.float32) - (side - 1) / 2
    return np.clip(radius * side - np.hypot(x, y), 0, 1)
