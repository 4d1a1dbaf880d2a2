"""Turns square pictures back, each by its own whole number of degrees."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rcjax.core.geometry import sample, turn

Pictures = Float[Array, "batch side side channels"]

# From a table, so that quarter turns are exact, and every runtime reads the same pixels.
_COSINES = np.cos(np.radians(np.arange(360))).round(12).astype(np.float32)
_SINES = np.roll(_COSINES, 90)


@jax.jit
def quarters_undone(pixels: Pictures, degrees: Int[Array, "batch"]) -> Pictures:
    """For multiples of 90 degrees."""
    result = pixels
    for quarters in (1, 2, 3):
        result = jax.vmap(jnp.where)(degrees == 90 * quarters, turn(pixels, -quarters), result)
    return result


@functools.partial(jax.jit, static_argnames="reflect")
def angles_undone(pixels: Pictures, degrees: Int[Array, "batch"], *, reflect: bool) -> Pictures:
    """For 0 to 359 degrees. Emptied corners get a reflection, or else the border's mean colour."""
    half = (pixels.shape[1] - 1) / 2
    y, x = np.indices(pixels.shape[1:3], np.float32) - half

    def undo(picture: Array, cos: Array, sin: Array) -> Array:
        places = cos * x + sin * y, cos * y - sin * x
        if reflect:
            inside = (jnp.where(abs(p) > half, 2 * half * jnp.sign(p) - p, p) for p in places)
            return sample(picture, *(half + place for place in inside))
        border = jnp.stack([picture[0], picture[-1], picture[:, 0], picture[:, -1]])
        across, down = (jnp.clip(half + 1 - abs(place), 0, 1) for place in places)
        fill = (1 - across * down)[..., None] * border.mean(axis=(0, 1), keepdims=True)
        return sample(picture, *(half + place for place in places)) + fill

    return jax.vmap(undo)(pixels, jnp.asarray(_COSINES)[degrees], jnp.asarray(_SINES)[degrees])
