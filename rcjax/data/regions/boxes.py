"""The objects in one picture."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from rcjax.core.motion import Motion, moved_corners
from rcjax.core.sizes import Size

MIN_SCORE = 0.25  # Of a box that is shown, or taken for the truth. It is the YOLOs' own default.
_LEAST_VISIBLE = 0.2  # Of a true box, for a detector to be asked to find it.
_NOTHING = 0.05  # The weight of a few faint boxes. Two answers that are both so empty match.


@dataclasses.dataclass(frozen=True, eq=False)
class Boxes:
    """Boxes round objects. A detector's come in the order of their scores, from the highest.

    Attributes:
      corners: the left, top, right and bottom of each.
      classes: its place among the model's classes.
      scores: from 0 to 1. A label's is 1.
      is_crowd: whether it is a label for a group of objects, which a detector may ignore.
    """

    corners: Float[np.ndarray, "boxes 4"]
    classes: Int[np.ndarray, "boxes"]
    scores: Float[np.ndarray, "boxes"]
    is_crowd: Bool[np.ndarray, "boxes"] = dataclasses.field(repr=False)

    @classmethod
    def of(cls, corners: Any, classes: Any, scores: Any = 1, is_crowd: Any = False) -> Self:
        corners, count = np.array(corners, float).reshape(-1, 4), len(classes)
        columns = zip((classes, scores, is_crowd), (int, float, bool), strict=True)
        return cls(corners, *(np.full(count, x, kind) for x, kind in columns))

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def is_blank(self) -> bool:
        return not len(self.confident())

    def take(self, rows: Any) -> Self:
        return type(self)(*(x[rows] for x in vars(self).values()))

    def confident(self, min_score: float = MIN_SCORE) -> Self:
        return self.take(self.scores >= min_score)

    def moved(self, motion: Motion, _: object = None) -> Self:
        """In another picture, and cut off at its edges. Those that have nearly left it are gone."""
        whole = np.stack(moved_corners(self.corners.T, motion), axis=1)
        inside = dataclasses.replace(self, corners=whole.clip(0, 1))
        return inside.take(_areas(inside.corners) > _LEAST_VISIBLE * _areas(whole))

    def in_pixels(self, size: Size) -> Self:
        return dataclasses.replace(self, corners=self.corners * (2 * size[::-1]))

    def relabelled(self, places: np.ndarray) -> Self:
        return dataclasses.replace(self, classes=places[self.classes])

    def without_duplicates(self, overlap: float, most: int) -> Self:
        """Non-maximum suppression, within each class. The boxes must be in order."""
        waiting, kept = np.arange(len(self)), list[int]()
        while len(waiting) and len(kept) < most:
            best, waiting = waiting[0], waiting[1:]
            kept.append(best)
            is_near = _iou(self.corners[best, None], self.corners[waiting])[0] > overlap
            waiting = waiting[~is_near | (self.classes[waiting] != self.classes[best])]
        return self.take(np.array(kept, int))

    def match(self, other: "Boxes") -> float:
        """From 0 to 1: a Dice coefficient, in which boxes count by their scores and overlaps."""

        def product(a: Boxes, b: Boxes) -> float:
            overlaps = _iou(a.corners, b.corners) ** 2 * (a.classes[:, None] == b.classes)
            return float(a.scores @ overlaps @ b.scores)

        both = product(self, self) + product(other, other)
        return min(1, (2 * product(self, other) + _NOTHING) / (both + _NOTHING))

    def describe(self, names: Sequence[str]) -> list[str]:
        counts = collections.Counter(self.confident().classes.tolist())
        return [f"{names[x]}: {count}" for x, count in counts.most_common()]


def _areas(corners: np.ndarray) -> np.ndarray:
    return (corners[..., 2:] - corners[..., :2]).clip(0).prod(axis=-1)


def _iou(a: np.ndarray, b: np.ndarray) -> Float[np.ndarray, "a b"]:
    lows, highs = np.maximum(a[:, None, :2], b[:, :2]), np.minimum(a[:, None, 2:], b[:, 2:])
    shared = (highs - lows).clip(0).prod(axis=-1)
    return shared / (_areas(a)[:, None] + _areas(b) - shared + 1e-12)
