"""Turns, counter-clockwise. Their strength is in degrees."""

import dataclasses
import math
from typing import TypeGuard

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from PIL import Image

from rcjax.changes.change import Change, together
from rcjax.changes.warps import UniformWarp
from rcjax.core.geometry import Affine
from rcjax.core.motion import Motion, onto, rotation
from rcjax.core.sizes import Size

TURNS = ("none", "rot90", "rot180", "rot270")  # By their number of quarters.

_PLAIN_LEVELS, _PLAIN_SHARE = 12, 0.95  # A border is plain if so much of it is so near one colour.


@dataclasses.dataclass(frozen=True)
class QuarterTurn(Change):
    """A turn by 90, 180 or 270 degrees."""

    strength: int

    acts_on_photo = any_size = True
    is_random = False

    def on_photo(self, photo: np.ndarray, rng: np.random.Generator, side: int) -> np.ndarray:
        return np.rot90(photo, self.strength // 90)

    def motion(self, photo: np.ndarray, rng: np.random.Generator) -> Motion:
        """Where `on_photo` takes each place, given a generator in the same state."""
        return rotation(self.strength)

    def affine(self, key: Array, size: Size) -> Affine:
        return Affine.rotation(math.radians(self.strength))

    def describe(self) -> str:
        side = "left" if self.strength == 90 else "right"
        return "a half turn" if self.strength == 180 else f"a quarter turn to the {side}"


@dataclasses.dataclass(frozen=True)
class Tilt(Change):
    """A turn by a random angle, of up to `strength` degrees either way."""

    strength: float

    acts_on_photo = any_size = can_be_slight = True

    def on_photo(self, photo: np.ndarray, rng: np.random.Generator, side: int) -> np.ndarray:
        return tilted(photo, rng.uniform(-self.strength, self.strength), self.strength)

    def motion(self, photo: np.ndarray, rng: np.random.Generator) -> Motion:
        (height, width), (left, top, side, _) = photo.shape[:2], _cut(photo, self.strength)
        cut = onto(-left / side, -top / side, width / side, height / side)
        return rotation(rng.uniform(-self.strength, self.strength)) @ cut

    def affine(self, key: Array, size: Size) -> Affine:
        widest = math.radians(self.strength)
        return UniformWarp(self.name, angle=(-widest, widest)).affine(key, size)

    def describe(self) -> str:
        is_any = self.strength == 180
        return "rotation by any angle" if is_any else f"a tilt of up to {self.strength:.3g}°"

    def covers(self, other: Change) -> bool:
        return is_turn(other) and min(other.strength, 360 - other.strength) <= self.strength


QUARTER_TURNS = {name: QuarterTurn(name, 90 * n) for n, name in enumerate(TURNS) if n}


def is_quarter_turn(change: Change) -> TypeGuard[QuarterTurn]:
    return isinstance(change, QuarterTurn)


def is_tilt(change: Change) -> TypeGuard[Tilt]:
    return isinstance(change, Tilt)


def is_turn(change: Change) -> TypeGuard[QuarterTurn | Tilt]:
    return isinstance(change, QuarterTurn | Tilt)


def turn_and_rest(change: Change) -> tuple[QuarterTurn | Tilt | None, Change]:
    """Splits a sum into its turn and its other parts. Any other change is all rest."""
    if change.parts and is_turn(first := change.parts[0]):
        return first, together(*change.parts[1:])
    return None, change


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
    left, top, side, fill = _cut(photo, widest)
    image, centre = Image.fromarray(photo), (left + side / 2, top + side / 2)
    image = image.rotate(degrees, Image.Resampling.BICUBIC, center=centre, fillcolor=fill)
    return np.asarray(image.crop((left, top, left + side, top + side)))


def _cut(photo: np.ndarray, widest: float) -> tuple[int, int, int, tuple[int, ...]]:
    """The left, the top and the side of that square, and the border's colour."""
    border = np.concatenate([photo[0], photo[-1], photo[:, 0], photo[:, -1]])
    colour = np.median(border, axis=0)
    is_plain = np.mean(abs(border - colour).max(axis=1) <= _PLAIN_LEVELS) >= _PLAIN_SHARE
    worst = math.radians(0 if is_plain else min(widest, 45))
    side = max(1, int(min(photo.shape[:2]) / (math.cos(worst) + math.sin(worst))))
    top, left = ((length - side) // 2 for length in photo.shape[:2])
    return left, top, side, tuple(colour.astype(int).tolist())
