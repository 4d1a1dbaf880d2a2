"""Labelled pictures that are read on demand, and how they are split."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rcjax.core.errors import RcjaxError
from rcjax.data.decoding.scale import Scale
from rcjax.data.images import Picture

logger = logging.getLogger(__name__)

UNLABELLED = -1


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Random access to examples.

    Attributes:
      size: the number of examples.
      read: gives the picture and label at an index, or raises `BrokenImageError`.
      labels: every label, where the source knows them without reading the pictures.
      paths: every picture's file, where each has one.
      record: gives an example's stored bytes, label included, where it is encoded but has no file.
      shards: the files that hold those records.
      decoded_for: where the pictures are encoded, gives what `for_scale` does.
    """

    size: int
    read: Callable[[int], tuple[Picture, int]]
    labels: np.ndarray | None = None
    paths: Sequence[str] | None = None
    record: Callable[[int], bytes] | None = None
    shards: Sequence[str] = ()
    decoded_for: Callable[[Scale], "Dataset"] | None = None

    @classmethod
    def of_encoded(
        cls, size: int, read: Callable[[int, Scale | None], tuple[Picture, int]], **known: Any
    ) -> "Dataset":
        def decoded_for(scale: Scale) -> Dataset:
            return cls(size, lambda index: read(index, scale), **known)

        return cls(size, lambda index: read(index, None), decoded_for=decoded_for, **known)

    def for_scale(self, scale: Scale) -> "Dataset":
        """The same examples, for a reader that only scales them. Some may come already scaled."""
        return self.decoded_for(scale) if self.decoded_for else self

    def take(self, indices: np.ndarray) -> "Dataset":
        labels = None if self.labels is None else self.labels[indices]
        taken = Dataset(len(indices), lambda i: self.read(int(indices[i])), labels)
        return self._derived(taken, lambda dataset: dataset.take(indices))

    def relabelled(self, new_labels: Sequence[int]) -> "Dataset":
        """The same pictures, with label i replaced by `new_labels[i]`."""

        def read(index: int) -> tuple[Picture, int]:
            picture, label = self.read(index)
            return picture, new_labels[label]

        return self._derived(Dataset(self.size, read), lambda each: each.relabelled(new_labels))

    def _derived(self, result: "Dataset", derive: Callable[["Dataset"], "Dataset"]) -> "Dataset":
        if not self.decoded_for:
            return result
        return dataclasses.replace(result, decoded_for=lambda scale: derive(self.for_scale(scale)))

    def at_most(self, count: int | None) -> "Dataset":
        """A fixed random subset. The first `count` would miss classes of a sorted source."""
        if count is None or count >= self.size:
            return self
        return self.take(np.sort(np.random.RandomState(0).permutation(self.size)[:count]))

    def split(self, fraction: float, seed: int) -> tuple["Dataset", "Dataset"]:
        """Holds out `fraction` of each class, and returns (kept, held out).

        A class with two examples or more is in both parts.
        """
        if self.size < 2:
            raise RcjaxError("One image can't be split for training and testing. Add more.")
        labels = np.zeros(self.size, int) if self.labels is None else self.labels
        if len(np.unique(labels)) == self.size:
            logger.warning("Every class has one image, so no held-out class is trained on.")
            labels = np.zeros(self.size, int)
        # Unlike NumPy's newer generators, RandomState gives the same stream in every release.
        order = np.random.RandomState(seed).permutation(self.size)
        order = order[np.argsort(labels[order], kind="stable")]
        held_out = np.zeros(self.size, bool)
        for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
            count = min(max(round(fraction * len(members)), 1), len(members) - 1)
            held_out[members[:count]] = True
        return self.take(np.flatnonzero(~held_out)), self.take(np.flatnonzero(held_out))


class Source(NamedTuple):
    """A data set as it is stored: the splits that it has, with one list of classes."""

    classes: tuple[str, ...]
    channels: int
    train: Dataset
    validation: Dataset | None = None
    test: Dataset | None = None


SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "dev": "validation",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
