"""Changes that lower a picture's quality and move nothing in it."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from PIL import Image, ImageOps

from rcjax.changes.change import Change
from rcjax.changes.span import Span

_MAX_ASPECT = 16
_STRIP_VALUES = 2**18  # As floats, they fit in a processor's cache.


class KeyGenerator:
    """Draws from a JAX key, with the methods of NumPy's `Generator` that degradations call."""

    def __init__(self, key: Array) -> None:
        self._key = key

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: tuple[int, ...] = ()) -> Array:
        return jax.random.uniform(self._next(), size, minval=low, maxval=high)

    def standard_normal(self, size: tuple[int, ...] = (), dtype: Any = np.float32) -> Array:
        return jax.random.normal(self._next(), size, dtype)

    def poisson(self, lam: Array) -> Array:
        return jax.random.poisson(self._next(), lam)

    def _next(self) -> Array:
        key, self._key = self._key, jax.random.fold_in(self._key, 2**32 - 1)
        return key


Pixels: TypeAlias = Any  # [height, width, channels], in NumPy or JAX.
Random: TypeAlias = np.random.Generator | KeyGenerator


@dataclasses.dataclass(frozen=True)
class Family:
    """The degradations that one word names, each by a strength between `floor` and `limit`.

    Attributes:
      function: (pixels, strength, rng) -> pixels. It gets float32 pixels from 0 to 255: a NumPy
        array for a photo, and in a step a JAX array, with a strength that may be traced. It may
        return pixels outside that range, which are clipped.
      default: the strength that the word has by itself.
      limit: strengths must be below it.
      meaning: what the strength is, for the message that refuses a wrong one.
      description: the change in plain words, with {} for the strength.
      default_description: better words for the default strength, if there are any.
      floor: strengths must be above it.
      any_size: whether it does the same to a reduced copy of a photo.
      per_pixel: whether it treats each pixel by itself. A photo is then changed a strip at a time,
        which takes little memory.
      narrow_bands: whether a correction suits only strengths very near its own, as sharpening does.
      with_pillow: (image, strength) -> image, if Pillow has the change. Photos then get Pillow's,
        and `function` is its counterpart in a step.
      sectors: if it acts along a random direction, the same family within each of a few.
    """

    function: Callable[[Pixels, Any, Random], Pixels]
    default: float = dataclasses.field(compare=False)
    limit: float
    meaning: str
    description: str
    default_description: str = dataclasses.field(default="", compare=False)
    floor: float = 0
    any_size: bool = False
    per_pixel: bool = False
    narrow_bands: bool = False
    with_pillow: Callable[[Image.Image, float], Image.Image] | None = None
    sectors: tuple["Family", ...] = ()


@dataclasses.dataclass(frozen=True)
class Degradation(Change):
    """A family at one strength, or at a range from which each picture draws its own."""

    family: Family
    strength: float | Span
    at_input_size: bool = False

    acts_on_photo = True

    @property
    def any_size(self) -> bool:  # type: ignore[override]
        return self.family.any_size or self.at_input_size

    def on_photo(self, photo: np.ndarray, rng: np.random.Generator, side: int) -> np.ndarray:
        strength, photo = self._draw(rng), scaled(photo, side) if self.at_input_size else photo
        if self.family.with_pillow:
            return np.asarray(self.family.with_pillow(Image.fromarray(photo), strength))

        def degraded(strip: np.ndarray) -> np.ndarray:
            pixels = self.family.function(strip.astype(np.float32), strength, rng)
            return np.rint(pixels).clip(0, 255).astype(np.uint8)

        strips = min(len(photo), 1 + photo.size // _STRIP_VALUES) if self.family.per_pixel else 1
        return np.concatenate([degraded(strip) for strip in np.array_split(photo, strips)])

    def degrade(self, pixels: Array, key: Array) -> Array:
        strength_rng, rng = map(KeyGenerator, jax.random.split(key))
        return jnp.clip(self.family.function(pixels, self._draw(strength_rng), rng), 0, 255)

    def describe(self) -> str:
        family, x = self.family, self.strength
        text = family.description.format(
            f"{x.low:g} to {x.high:g}" if isinstance(x, Span) else f"{x:.3g}"
        )
        if x == family.default:
            text = family.default_description or text
        return text + " at the model's input" * self.at_input_size

    def bands(self) -> list[Change]:
        if not isinstance(span := self.strength, Span):
            return [self]
        bands = span.fine_bands() if self.family.narrow_bands else span.bands()
        return [dataclasses.replace(self, strength=band) for band in bands]

    def sectors(self) -> list[Change]:
        families = () if isinstance(self.strength, Span) else self.family.sectors  # It has bands.
        return [dataclasses.replace(self, family=family) for family in families]

    def steps(self) -> dict[float, Change]:
        steps = self.strength.steps() if isinstance(self.strength, Span) else []
        return {step: dataclasses.replace(self, strength=step) for step in steps}

    def covers(self, other: Change) -> bool:
        if not isinstance(other, Degradation):
            return False
        (low, high), (other_low, other_high) = self._ends(), other._ends()
        is_alike = (self.family, self.at_input_size) == (other.family, other.at_input_size)
        return is_alike and low <= other_low and other_high <= high

    def _draw(self, rng: Random) -> Any:
        return self.strength.at(rng.uniform()) if isinstance(self.strength, Span) else self.strength

    def _ends(self) -> tuple[float, float]:
        x = self.strength
        return (x.low, x.high) if isinstance(x, Span) else (x, x)


def scaled(photo: np.ndarray, side: int) -> np.ndarray:
    """The photo with a short side of that length."""
    # Enlarging a thin strip could take any amount of memory, and no model sees its ends.
    top, left = (max(0, n - _MAX_ASPECT * min(photo.shape[:2])) // 2 for n in photo.shape[:2])
    image = Image.fromarray(photo[top : -top or None, left : -left or None])
    return np.asarray(ImageOps.cover(image, (side, side)))
