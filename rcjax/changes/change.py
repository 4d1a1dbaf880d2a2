"""`Change`, the one description of something that happens to a picture, and ways to combine them.

A change can act in two places:

- `on_photo` changes a photo as it was saved, before a model's preprocessing. A repair always does
  this, and an audit does wherever the change allows it.
- `affine` and `degrade` change a model's input, inside a compiled step. Training views and a run's
  test do this. A picture's warps are joined and resampled once, and its degradations follow.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rcjax.core.errors import RcjaxError
from rcjax.core.geometry import Affine
from rcjax.core.sizes import Size


@dataclasses.dataclass(frozen=True)
class Change:
    """Something that happens to a picture. Each kind of change overrides what applies to it.

    Two changes that do the same are equal, whatever their names. One of this class itself is known
    only by its name, as the change between two folders of photos is.

    Attributes:
      name: what users and results call it.
      parts: the changes that it consists of, in order, if it is a sum.
      acts_on_photo: whether it has an `on_photo`.
      any_size: whether it does the same to a reduced copy of a photo, which is much quicker.
      at_input_size: whether a photo is first scaled as the model would scale it.
      is_own: whether it has a function of the user's.
      is_benchmark: whether it only ever tests a model, and nothing may learn from it.
      is_random: whether two draws of it may differ.
      can_be_slight: whether some draws leave a picture nearly as it is.
    """

    name: str = dataclasses.field(compare=False)

    parts = cast("tuple[Change, ...]", ())
    acts_on_photo = any_size = at_input_size = is_own = is_benchmark = can_be_slight = False
    is_random = True

    def on_photo(self, photo: np.ndarray, rng: np.random.Generator, side: int) -> np.ndarray:
        """Changes a uint8 RGB photo. `side` is what the model scales its short side to."""
        raise NotImplementedError(f"{self.name} can't be made on a saved photo.")

    def affine(self, key: Array, size: Size) -> Affine:
        """Draws the map that moves one input of that size."""
        return Affine.identity()

    def degrade(self, pixels: Float[Array, "height width channels"], key: Array) -> Array:
        """Does the rest of what `affine` drew with the same key, to pixels from 0 to 255."""
        return pixels

    def describe(self) -> str:
        """The change in plain words, or nothing if rcjax doesn't know what it does."""
        return ""

    def bands(self) -> list[Change]:
        """The change for each band of its first range. One correction suits all of a band."""
        return [self]

    def sectors(self) -> list[Change]:
        """The change within each of a few ranges of direction. Most changes have none."""
        return []

    def steps(self) -> dict[float, Change]:
        """The change at a few strengths along its first range. Without a range there are none."""
        return {}

    def covers(self, other: Change) -> bool:
        """Whether whatever `other` does to a picture is among the things that this may do."""
        return self == other


@dataclasses.dataclass(frozen=True)
class OwnChange(Change):
    """A function of the user's, from a uint8 RGB photo to another."""

    function: Callable[[np.ndarray], np.ndarray]

    acts_on_photo = is_own = True

    def on_photo(self, photo: np.ndarray, rng: np.random.Generator, side: int) -> np.ndarray:
        return self.function(photo)


@dataclasses.dataclass(frozen=True)
class Sum(Change):
    """Several changes to one picture, one after another. `together` makes one."""

    parts: tuple[Change, ...]
    acts_on_photo: bool
    any_size: bool
    can_be_slight: bool
    is_own: bool
    is_random: bool

    def on_photo(self, photo: np.ndarray, rng: np.random.Generator, side: int) -> np.ndarray:
        for part in self.parts:
            photo = part.on_photo(photo, rng, side)
        return photo

    def affine(self, key: Array, size: Size) -> Affine:
        maps = [part.affine(jax.random.fold_in(key, i), size) for i, part in enumerate(self.parts)]
        return functools.reduce(operator.matmul, maps[::-1])

    def degrade(self, pixels: Array, key: Array) -> Array:
        for i, part in enumerate(self.parts):
            pixels = part.degrade(pixels, jax.random.fold_in(key, i))
        return pixels

    def describe(self) -> str:
        words = [part.describe() for part in self.parts]
        return " with ".join(words) if all(words) else ""

    def bands(self) -> list[Change]:
        for place, part in enumerate(self.parts):
            if len(bands := part.bands()) > 1:
                return [self._with_part(place, band) for band in bands]
        return [self]

    def steps(self) -> dict[float, Change]:
        for place, part in enumerate(self.parts):
            if steps := part.steps():
                return {strength: self._with_part(place, x) for strength, x in steps.items()}
        return {}

    def covers(self, other: Change) -> bool:
        pairs = zip(self.parts, other.parts, strict=True)
        return len(self.parts) == len(other.parts) and all(a.covers(b) for a, b in pairs)

    def _with_part(self, place: int, part: Change) -> Change:
        return together(*self.parts[:place], part, *self.parts[place + 1 :])


@dataclasses.dataclass(frozen=True)
class OneOf(Change):
    """Each input gets one of the `choices`, and all are equally likely. `one_of` makes one."""

    choices: tuple[Change, ...]

    def on_photo(self, photo: np.ndarray, rng: np.random.Generator, side: int) -> np.ndarray:
        return self.choices[rng.integers(len(self.choices))].on_photo(photo, rng, side)

    def affine(self, key: Array, size: Size) -> Affine:
        number, key = self._choose(key)
        return Affine(jnp.stack([x.affine(key, size).matrix for x in self.choices])[number])

    def degrade(self, pixels: Array, key: Array) -> Array:
        number, key = self._choose(key)
        return jax.lax.select_n(number, *(x.degrade(pixels, key) for x in self.choices))

    def _choose(self, key: Array) -> tuple[Array, Array]:
        choice_key, key = jax.random.split(key)
        return jax.random.randint(choice_key, (), 0, len(self.choices)), key


def together(*parts: Change) -> Change:
    """The change that makes each of the `parts` in turn."""
    if len(parts) == 1:
        return parts[0]
    return Sum(
        "+".join(part.name for part in parts),
        parts,
        acts_on_photo=all(part.acts_on_photo for part in parts),
        any_size=all(part.any_size for part in parts),
        can_be_slight=all(part.can_be_slight for part in parts),
        is_own=any(part.is_own for part in parts),
        is_random=any(part.is_random for part in parts),
    )


def one_of(changes: Iterable[Change]) -> Change:
    """The change that gives each input one of the `changes`."""
    if not (choices := tuple(changes)):
        raise RcjaxError("No change is named. For no change, write none.")
    return OneOf(",".join(x.name for x in choices), choices) if len(choices) > 1 else choices[0]


def example_keys(key: Array, index: Int[Array, "batch"]) -> Array:
    """One key per example, whichever batch or device the example is in."""
    return jax.vmap(jax.random.fold_in, in_axes=(None, 0))(key, index)
