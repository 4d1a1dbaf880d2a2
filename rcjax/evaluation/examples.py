"""The images that a model is measured on, and their labels in its terms."""

import dataclasses
from collections.abc import Callable

import numpy as np
from tqdm import tqdm

from rcjax.changes.change import Change
from rcjax.core.counts import as_count
from rcjax.core.errors import RcjaxError
from rcjax.data.dataset import Dataset, Source
from rcjax.data.images import BrokenImageError
from rcjax.data.inputs import Images
from rcjax.data.streaming import SkippedImages
from rcjax.evaluation.pairs import is_paired
from rcjax.evaluation.splits import open_splits, tested_split
from rcjax.hosts.classes import label_indices
from rcjax.hosts.predictor import Predictor


class NothingReadableError(RcjaxError):
    def __init__(self) -> None:
        super().__init__("None of the images can be read. Check the files named.")


@dataclasses.dataclass(frozen=True)
class Examples:
    """Some of a data set's examples.

    Attributes:
      dataset: opens the whole set, with or without its EXIF orientations.
      classes: the data's names for its labels; none if it has no labels.
      indices: the examples chosen. Each keeps its index, and with it its random distortions.
      skipped: the broken images met so far.
      source: all the splits of the data.
      left_out: the number that were left out because a repair has learned from them.
      pairs: other examples, which show the change "paired".
      after: for pairs, opens the changed partners of the `dataset`'s pictures.
      were_held_out: whether they are pairs that a repair chose its settings on.
      bar: a progress bar that several measures share.
    """

    dataset: Callable[[bool], Dataset]
    classes: tuple[str, ...]
    indices: np.ndarray
    skipped: SkippedImages
    source: Source
    left_out: int = 0
    pairs: "Examples | None" = None
    after: Callable[[bool], Dataset] | None = None
    were_held_out: bool = False
    bar: tqdm | None = None

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def training(self) -> Dataset | None:
        """The data's training split, if the examples are from another."""
        return self.source.train if self.source.test or self.source.validation else None

    def under(self, change: Change) -> "Examples":
        """The examples that can show a change."""
        return self.pairs if self.pairs and is_paired(change) else self

    def at_most(self, count: int | None) -> "Examples":
        """The examples are in a fixed random order, so these are a fair sample."""
        count = None if count is None else as_count(count, "The number of images")
        return self.only(self.indices[:count])

    def only(self, indices: np.ndarray) -> "Examples":
        return dataclasses.replace(self, indices=indices)

    def from_first_readable(self) -> "Examples":
        """For a caller that shows the first example by itself."""
        for start, index in enumerate(self.indices.tolist()):
            try:
                for dataset in filter(None, (self.dataset, self.after)):
                    dataset(True).read(index)
            except BrokenImageError as error:
                self.skipped.add(error)
            else:
                return self.only(self.indices[start:])
        raise NothingReadableError

    def name(self, index: int) -> str:
        paths = self.dataset(True).paths
        return paths[index] if paths else f"image {index}"

    def labels_for(self, model: Predictor, model_name: str = "the model") -> np.ndarray:
        """The model's index for each of the data's classes."""
        if not model.classes:
            raise RcjaxError(f"There are no classes in {model_name} to score it by.")
        are_files = self.dataset(True).paths is not None
        try:
            places = label_indices(self.classes, model.classes, model_name, by_index=are_files)
        except RcjaxError as error:
            raise RcjaxError(f"{error} Or pass --no-labels (labels=False in Python).") from None
        return np.array(places, int)


def open_examples(data: Images | Examples, *, labels: bool = True) -> Examples:
    """Of a data source with splits, the held-out one. Any other images have no labels."""
    if isinstance(data, Examples):
        return data
    source = open_splits(data, labels=labels)

    def dataset(exif: bool) -> Dataset:
        return tested_split(source(exif))

    if not dataset(True).size:
        raise RcjaxError("No images were given.")
    order = np.random.RandomState(0).permutation(dataset(True).size)
    classes = source(True).classes if labels else ()
    return Examples(dataset, classes, order, SkippedImages(), source(True))
