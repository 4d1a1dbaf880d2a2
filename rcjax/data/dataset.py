"""Labelled pictures that are read on demand, and how they are split."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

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
      shards: the files that hold the examples, where many share one.
      is_encoded: whether `read` decodes the pictures. It then takes a `scale` too.
    """

    size: int
    read: Callable[..., tuple[Picture, int]]
    labels: np.ndarray | None = None
    paths: Sequence[str] | None = None
    shards: Sequence[str] = ()
    is_encoded: bool = False

    def for_scale(self, scale: Scale) -> "Dataset":
        """The same examples, for a reader that only scales them. Some may come already scaled."""
        read = functools.partial(self.read, scale=scale) if self.is_encoded else self.read
        return dataclasses.replace(self, read=read)

    def take(self, indices: np.ndarray) -> "Dataset":
        def read(index: int, **options: Scale) -> tuple[Picture, int]:
            return self.read(int(indices[index]), **options)

        labels = None if self.labels is None else self.labels[indices]
        return Dataset(len(indices), read, labels, is_encoded=self.is_encoded)

    def relabelled(self, new_labels: Sequence[int]) -> "Dataset":
        """The same pictures, with label i replaced by `new_labels[i]`."""

        def read(index: int, **options: Scale) -> tuple[Picture, int]:
            picture, label = self.read(index, **options)
            return picture, new_labels[label]

        return Dataset(self.size, read, is_encoded=self.is_encoded)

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
