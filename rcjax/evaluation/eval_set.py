"""The images that a model is evaluated on, and their labels in the model's terms."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from rcjax.changes.change import Change
from rcjax.core.counts import as_count
from rcjax.core.errors import RcjaxError
from rcjax.data.annotations.annotations import Annotations
from rcjax.data.dataset import Dataset, Source
from rcjax.data.images import BrokenImageError
from rcjax.data.inputs import Images
from rcjax.data.streaming import SkippedImages
from rcjax.evaluation.pairs import is_paired
from rcjax.evaluation.splits import open_splits
from rcjax.hosts.classes import Numbers, label_indices
from rcjax.hosts.predictor import Predictor


class NothingReadableError(RcjaxError):
    def __init__(self) -> None:
        super().__init__("None of the images can be read. Check the files named.")


@dataclasses.dataclass(frozen=True)
class EvalSet:
    """A selection of a data set's images, in a fixed random order.

    Attributes:
      dataset: opens the whole data set, with or without its EXIF orientations.
      classes: the data's names for its labels; none if it has no labels.
      indices: the images selected. Each keeps its index, which seeds its random changes.
      skipped: the broken images met so far.
      source: all the splits of the data.
      left_out: the number of images that were left out because a repair has learned from them.
      pairs: a second set, on which the change "paired" is scored.
      partners: in a set of pairs, opens the changed partner of each image in `dataset`.
      held_out: in a set of pairs, whether a repair chose its settings on them.
      annotations: the true boxes or masks, in place of a label for each image.
    """

    dataset: Callable[[bool], Dataset]
    classes: tuple[str, ...]
    indices: np.ndarray
    skipped: SkippedImages
    source: Source
    left_out: int = 0
    pairs: "EvalSet | None" = None
    partners: Callable[[bool], Dataset] | None = None
    held_out: bool = False
    annotations: Annotations | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def for_change(self, change: Change) -> "EvalSet":
        """The set on which a change is scored."""
        return self.pairs if self.pairs and is_paired(change) else self

    def select(self, indices: np.ndarray) -> "EvalSet":
        return dataclasses.replace(self, indices=indices)

    def sample(self, count: int | None) -> "EvalSet":
        """The first `count` images, or all of them for None."""
        count = None if count is None else as_count(count, "The number of images")
        return self.select(self.indices[:count])

    def from_first_readable(self) -> "EvalSet":
        """Drops leading broken images, for a caller that shows the first image by itself."""
        for start, index in enumerate(self.indices.tolist()):
            try:
                for dataset in filter(None, (self.dataset, self.partners)):
                    dataset(True).read(index)
            except BrokenImageError as error:
                self.skipped.add(error)
            else:
                return self.select(self.indices[start:])
        raise NothingReadableError

    def name(self, index: int) -> str:
        paths = self.dataset(True).paths
        return paths[index] if paths else f"image {index}"

    def labels_for(self, model: Predictor, model_name: str = "the model") -> np.ndarray:
        """The model's index for each of the data's classes."""
        if not model.classes:
            raise RcjaxError(f"There are no classes in {model_name} to score it by.")
        if self.annotations:
            return self._places_of(self.annotations.names, model, model_name)
        are_files = self.dataset(True).paths is not None
        try:
            places = label_indices(self.classes, model.classes, model_name, by_index=are_files)
        except RcjaxError as error:
            raise RcjaxError(f"{error} Or pass --no-labels (labels=False in Python).") from None
        return np.array(places, int)

    def _places_of(
        self, names: Mapping[int, str] | None, model: Predictor, name: str
    ) -> np.ndarray:
        """For boxes or masks. If they or the model's classes have no names, numbers must do."""
        is_unnamed = isinstance(model.classes, Numbers)
        if not names or (is_unnamed and max(names) < len(model.classes)):
            return np.arange(len(model.classes))
        try:
            found = label_indices([*names.values()], model.classes, name, by_index=False)
        except RcjaxError as error:
            text = str(error).replace("those folders", "those classes")
            raise RcjaxError(f"{text} Or pass --no-labels (labels=False in Python).") from None
        places = np.zeros(max(names) + 1, int)
        places[[*names]] = found
        return places


def takes_labels(*models: Predictor) -> bool:
    """Whether all are classifiers. One class for each image is no truth for any other task."""
    return all(model.task.takes_labels and model.classes for model in models)


def open_eval_set(
    data: Images, *, labels: bool, spatial: bool = False, split: str = "test"
) -> EvalSet:
    """Opens a data source's `split` or validation split if it has one, and else all the images."""
    source = open_splits(data, labels=labels, spatial=spatial)

    def dataset(exif: bool) -> Dataset:
        splits = source(exif)
        return getattr(splits, split) or splits.validation or splits.train

    if not dataset(True).size:
        raise RcjaxError("No images were given.")
    order = np.random.RandomState(0).permutation(dataset(True).size)
    classes = source(True).classes if labels else ()
    return EvalSet(dataset, classes, order, SkippedImages(), source(True))
