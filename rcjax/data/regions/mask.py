"""The class of each pixel of one picture."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Int
from PIL import Image

from rcjax.core.motion import Motion, onto
from rcjax.core.sizes import Size

UNKNOWN = -1  # The class of a pixel that is not scored.
_LEAST_SHARE = 0.002  # Of a picture, for a class to count as present in it.


@dataclasses.dataclass(frozen=True, eq=False)
class Mask:
    """It is kept compressed, as an audit holds one for each photo, change and model."""

    packed: bytes = dataclasses.field(repr=False)
    size: Size

    @classmethod
    def of(cls, labels: Int[np.ndarray, "height width"]) -> Self:
        return cls(zlib.compress(np.asarray(labels, np.int16).tobytes(), 1), Size(*labels.shape))

    @property
    def labels(self) -> Int[np.ndarray, "height width"]:
        return np.frombuffer(zlib.decompress(self.packed), np.int16).reshape(self.size)

    @property
    def is_blank(self) -> bool:
        return len(np.setdiff1d(self.labels, UNKNOWN)) < 2

    def confident(self, _: float = 0) -> Self:
        return self

    def moved(self, motion: Motion, size: Size | None = None) -> Self:
        """In another picture, by default of the same size. What it doesn't cover is `UNKNOWN`."""
        size = size or self.size
        own, other = (onto(0, 0, x.width, x.height) for x in (self.size, size))
        source = (own @ np.linalg.inv(other @ motion))[:2].ravel().tolist()
        image = Image.fromarray(self.labels.astype(np.int32))
        moved = image.transform(size[::-1], Image.Transform.AFFINE, source, fillcolor=UNKNOWN)
        return self.of(np.asarray(moved))

    def in_pixels(self, size: Size) -> Int[np.ndarray, "height width"]:
        return (self if size == self.size else self.moved(np.eye(3), size)).labels.copy()

    def relabelled(self, places: np.ndarray) -> Self:
        return self.of(np.append(places, UNKNOWN)[self.labels])

    def overlaps(self, found: "Mask", classes: int = 0) -> Int[np.ndarray, "2 classes"]:
        """Each class's pixels in both masks, and in either, among those that this one knows."""
        ours, theirs = self.labels, found.in_pixels(self.size)
        ours, theirs = ours[ours != UNKNOWN], theirs[ours != UNKNOWN]
        classes = classes or 1 + max(ours.max(initial=0), theirs.max(initial=0))
        parts = ours[ours == theirs], ours, theirs[theirs != UNKNOWN]
        both, first, second = (np.bincount(x, minlength=classes) for x in parts)
        return np.stack([both, first + second - both])

    def match(self, other: "Mask") -> float:
        """From 0 to 1: the mean IoU of the classes that are present in either."""
        both, either = self.overlaps(other)
        is_present = either > _LEAST_SHARE * self.size.area
        return float(np.mean(both[is_present] / either[is_present])) if is_present.any() else 1.0

    def describe(self, names: Sequence[str]) -> list[str]:
        shares = np.bincount(self.labels.ravel() + 1)[1:] / self.size.area
        present = [x for x in np.argsort(-shares) if shares[x] > _LEAST_SHARE]
        return [f"{names[x]}: {shares[x]:.1%}" for x in present]
