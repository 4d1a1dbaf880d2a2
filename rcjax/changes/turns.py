"""Turns, counter-clockwise. Their strength is in degrees."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.changes.change import Change
from rcjax.core.geometry import Affine, turn, warp

TURNS = ("none", "rot90", "rot180", "rot270")  # By their number of quarters.


def quarter_turn(quarters: int) -> Change:
    """Exact, as it resamples nothing."""
    return Change(TURNS[quarters], 90 * quarters, _turn_photo, _turn_input, any_size=True)


def rotation(name: str, low: float, high: float) -> Change:
    """By an angle that is drawn uniformly for each picture."""
    return Change(name, (low, high), of_input=_rotate, draw=_draw_angle)


def nearest_turn(degrees: Array) -> Array:
    """The bins [-45, 45), [45, 135), [135, 225) and [225, 315), as 0 to 3.

    >>> nearest_turn(jnp.array([-45, 44, 45, 200, 314, 315])).tolist()
    [0, 0, 1, 2, 3, 0]
    """
    return ((degrees + 45) // 90).astype(jnp.int32) % 4


def _turn_photo(photo: np.ndarray, degrees: int, _: Any) -> np.ndarray:
    return np.rot90(photo, degrees // 90)


def _turn_input(pixels: Array, degrees: int) -> Array:
    return turn(pixels, degrees // 90)


def _rotate(pixels: Array, degrees: Array) -> Array:
    return warp(pixels, Affine.rotation(jnp.radians(degrees)))


def _draw_angle(bounds: tuple[float, float], key: Array, _: int) -> Array:
    return jax.random.uniform(key, minval=bounds[0], maxval=bounds[1])
