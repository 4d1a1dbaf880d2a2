"""Turns, counter-clockwise. Their strength is in degrees."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from PIL import Image

from rcjax.changes.change import Change, Family, together
from rcjax.core.geometry import Affine, turn, warp

TURNS = ("none", "rot90", "rot180", "rot270")  # By their number of quarters.

_PLAIN_LEVELS, _PLAIN_SHARE = 12, 0.95  # A border is plain if so much of it is so near one colour.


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


def tilted(photo: np.ndarray, degrees: float, widest: float) -> np.ndarray:
    """The central square of a turned photo, cut so that no tilt up to `widest` empties a corner.

    The cut doesn't depend on `degrees`, or its size would give the angle away. A picture on a plain
    background, such as a digit, needs none: its corners get that colour.
    """
    border = np.concatenate([photo[0], photo[-1], photo[:, 0], photo[:, -1]])
    colour = np.median(border, axis=0)
    is_plain = np.mean(abs(border - colour).max(axis=1) <= _PLAIN_LEVELS) >= _PLAIN_SHARE
    worst = math.radians(0 if is_plain else min(widest, 45))
    side = max(1, int(min(photo.shape[:2]) / (math.cos(worst) + math.sin(worst))))
    image = Image.fromarray(photo)
    left, top = ((length - side) // 2 for length in image.size)
    centre, fill = (left + side / 2, top + side / 2), tuple(colour.astype(int).tolist())
    image = image.rotate(degrees, Image.Resampling.BICUBIC, center=centre, fillcolor=fill)
    return np.asarray(image.crop((left, top, left + side, top + side)))


def is_quarter_turn(change: Change) -> bool:
    return change.of_photo is _turn_photo


def is_tilt(change: Change) -> bool:
    return change.of_photo is _tilt_photo


def is_turn(change: Change) -> bool:
    return is_quarter_turn(change) or is_tilt(change)


def turn_and_rest(change: Change) -> tuple[Change | None, Change]:
    """The two sides of a sum that has a turn. Any other change is all rest."""
    if change.parts and is_turn(change.parts[0]):
        return change.parts[0], together(*change.parts[1:])
    return None, change


def _tilt_photo(photo: np.ndarray, widest: float, rng: np.random.Generator) -> np.ndarray:
    return tilted(photo, rng.uniform(-widest, widest), widest)


def _turn_photo(photo: np.ndarray, degrees: int, _: Any) -> np.ndarray:
    return np.rot90(photo, degrees // 90)


def _turn_input(pixels: Array, degrees: int) -> Array:
    return turn(pixels, degrees // 90)


def _rotate(pixels: Array, degrees: Array) -> Array:
    return warp(pixels, Affine.rotation(jnp.radians(degrees)))


def _draw_angle(bounds: tuple[float, float], key: Array, _: int) -> Array:
    return jax.random.uniform(key, minval=bounds[0], maxval=bounds[1])


ROTATION = Family(
    Change("rotation", 180, _tilt_photo, any_size=True), 180, "the most degrees either way"
)
