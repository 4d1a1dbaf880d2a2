"""The one description of something that happens to a picture.

A change can act in two places, and whoever uses it chooses:

- On the photo as it was saved, before a model's preprocessing. A repair always does this, and an
  audit does wherever the change allows it.
- On the model's input, inside the compiled step. Training views, a run's test distortions and the
  paper's lenses do this.

So "scale-1/2" in an audit is a smaller photo, which the preprocessing enlarges again, and for the
paper's lenses it is a smaller input.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int
from PIL import Image, ImageOps

_BAND_RATIO, _MAX_BANDS = 1.5, 6
_FINE_STEP = 1 / 8  # Of a range's upper end.
_MAX_ASPECT = 16


@dataclasses.dataclass(frozen=True)
class Span:
    """A range of strengths. Each photo gets its own, and equal ratios are equally likely."""

    low: float
    high: float

    def draw(self, rng: np.random.Generator) -> float:
        return self.low * (self.high / self.low) ** rng.random()

    def sample(self, key: Array) -> Array:
        return self.low * (self.high / self.low) ** jax.random.uniform(key)

    def bands(self) -> list["Span"]:
        """Parts that are narrow enough for one correction to suit all of each.

        >>> [round(band.high, 1) for band in Span(1, 4).bands()]
        [1.4, 2.0, 2.8, 4.0]
        """
        ratio = min(self.high / self.low, _BAND_RATIO**_MAX_BANDS)
        count = max(1, math.ceil(math.log(ratio, _BAND_RATIO) - 1e-9))
        ends = np.geomspace(self.low, self.high, count + 1).tolist()
        return [Span(*pair) for pair in itertools.pairwise(ends)]

    def fine_bands(self) -> list["Span"]:
        """Parts round evenly spaced strengths, the two ends among them.

        >>> [band.high for band in Span(1, 4).fine_bands()]
        [1.25, 1.75, 2.25, 2.75, 3.25, 3.75, 4]
        """
        steps = math.ceil((1 - self.low / self.high) / _FINE_STEP)
        between = np.linspace(self.low, self.high, 2 * steps + 1)[1::2].tolist()
        return [Span(*pair) for pair in itertools.pairwise([self.low, *between, self.high])]

    def steps(self) -> list[float]:
        """Four to six evenly spaced strengths from end to end, as round as they can be.

        >>> Span(1, 4).steps(), Span(10, 50).steps()
        ([1, 2.0, 3.0, 4], [10, 20.0, 30.0, 40.0, 50])
        """

        def inner(count: int) -> list[str]:
            return [f"{x:g}" for x in np.linspace(self.low, self.high, count)[1:-1]]

        roundest = min(map(inner, (4, 5, 6)), key=lambda texts: max(map(len, texts)))
        return sorted({self.low, self.high, *map(float, roundest)})


@dataclasses.dataclass(frozen=True)
class Change:
    """Two changes that do the same are equal, whatever their names.

    Attributes:
      name: what results call it.
      strength: how much it does, a `Span`, or the parameters from which `draw` draws that.
      of_photo: (uint8 RGB photo, strength, NumPy generator) -> photo, if it can act there.
      of_input: (NHWC pixels, strengths) -> pixels, in JAX, if it can act there by itself.
        `in_step` makes any named change there, one picture at a time.
      draw: (strength, key, side) -> the strength for one input of that side, if it is random.
      any_size: whether it does the same to a reduced copy of a photo, which is much quicker.
      at_input_size: whether the photo is first scaled as the model would scale it.
      is_touchy: whether a correction suits only strengths very near its own, as sharpening does.
      parts: the changes that it consists of, in order, if it is several together.
      choices: the changes of which each picture gets one, if it is one of several.
    """

    name: str = dataclasses.field(compare=False)
    strength: Any
    of_photo: Callable[[np.ndarray, Any, np.random.Generator], np.ndarray] | None = None
    of_input: Callable[[Array, Any], Array] | None = None
    draw: Callable[[Any, Array, int], Any] | None = None
    any_size: bool = False
    at_input_size: bool = False
    is_touchy: bool = False
    parts: tuple["Change", ...] = ()
    choices: tuple["Change", ...] = ()

    @property
    def acts_on_photo(self) -> bool:
        return bool(self.of_photo or self.parts)

    def on_photo(self, photo: np.ndarray, rng: np.random.Generator, side: int) -> np.ndarray:
        """`side` is what the model scales a photo's short side to."""
        if self.parts:
            for part in self.parts:
                photo = part.on_photo(photo, rng, side)
            return photo
        assert self.of_photo, f"{self.name} acts only on a model's input."
        strength = self.strength.draw(rng) if isinstance(self.strength, Span) else self.strength
        return self.of_photo(_scaled(photo, side) if self.at_input_size else photo, strength, rng)

    def bands(self) -> list["Change"]:
        """Itself, for each band of its range. Of several ranges together, the first is divided."""
        return self._split(lambda x: x.strength.fine_bands() if x.is_touchy else x.strength.bands())

    def steps(self) -> dict[float, "Change"]:
        """Itself, at each step of its first range. Without a range there are none."""
        spans = [x.strength for x in (self, *self.parts) if isinstance(x.strength, Span)]
        strengths = spans[0].steps() if spans else []
        return dict(zip(strengths, self._split(lambda _: strengths), strict=False))

    def covers(self, other: "Change") -> bool:
        """Whether whatever `other` does to a photo is among the things that this may do."""
        if self.parts and len(self.parts) == len(other.parts):
            return all(map(Change.covers, self.parts, other.parts))
        if not isinstance(self.strength, Span) or not other.of_photo:
            return self == other
        ends = other.strength
        low, high = (ends.low, ends.high) if isinstance(ends, Span) else (ends, ends)
        is_alike = dataclasses.replace(other, strength=self.strength) == self
        return is_alike and self.strength.low <= low and high <= self.strength.high

    def _split(self, strengths: Callable[["Change"], list[Any]]) -> list["Change"]:
        if isinstance(self.strength, Span):
            return [dataclasses.replace(self, strength=each) for each in strengths(self)]
        for place, part in enumerate(self.parts):
            if len(pieces := part._split(strengths)) > 1:
                before, after = self.parts[:place], self.parts[place + 1 :]
                return [together(*before, piece, *after) for piece in pieces]
        return [self]

    def on_input(self, pixels: Array, strengths: Any) -> Array:
        assert self.of_input, f"{self.name} acts only on a photo."
        return self.of_input(pixels, strengths)

    def sample(self, key: Array, side: int) -> Any:
        """The strength for one input."""
        return self.draw(self.strength, key, side) if self.draw else self.strength


def together(*parts: Change) -> Change:
    """One after another."""
    if len(parts) == 1:
        return parts[0]
    name, any_size = "+".join(x.name for x in parts), all(x.any_size for x in parts)
    return Change(name, None, any_size=any_size, parts=parts)


def _scaled(photo: np.ndarray, side: int) -> np.ndarray:
    # Enlarging a thin strip could take any amount of memory, and no model sees its ends.
    top, left = (max(0, n - _MAX_ASPECT * min(photo.shape[:2])) // 2 for n in photo.shape[:2])
    image = Image.fromarray(photo[top : -top or None, left : -left or None])
    return np.asarray(ImageOps.cover(image, (side, side)))


class Family(NamedTuple):
    """The changes that one word names, each by a strength between 0 and `limit`.

    Attributes:
      usual: the change that the word names by itself.
      meaning: what the strength is, for the message that refuses a wrong one.
    """

    usual: Change
    limit: float
    meaning: str


def example_keys(key: Array, index: Int[Array, "batch"]) -> Array:
    """One key per example, whichever batch or device the example is in."""
    return jax.vmap(jax.random.fold_in, in_axes=(None, 0))(key, index)
