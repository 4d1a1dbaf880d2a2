"""The images that a model is measured on, and their labels in its terms."""

import dataclasses
import functools
import os
from collections.abc import Callable

import numpy as np
from tqdm import tqdm

from rcjax.core.counts import as_count
from rcjax.core.errors import RcjaxError
from rcjax.core.paths import as_path, kind_of
from rcjax.data.dataset import Dataset
from rcjax.data.images import BrokenImageError
from rcjax.data.inputs import Images, dataset_of, list_images
from rcjax.data.sources import is_packed, open_source, source_name
from rcjax.data.streaming import SkippedImages
from rcjax.hosts.classes import match_classes, nearest_names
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
      training: the data's training split, if the examples are from another.
      bar: a progress bar that several measures share.
    """

    dataset: Callable[[bool], Dataset]
    classes: tuple[str, ...]
    indices: np.ndarray
    skipped: SkippedImages
    training: Dataset | None = None
    bar: tqdm | None = None

    def __len__(self) -> int:
        return len(self.indices)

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
                self.dataset(True).read(index)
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
        matches = match_classes(self.classes, model.classes, by_index=are_files)
        unknown = [name for name, found in zip(self.classes, matches, strict=True) if found is None]
        if unknown:
            lines = [
                f"  {name!r}: nearest are {', '.join(nearest_names(name, model.classes))}"
                for name in unknown[:10]
            ]
            cause = f"No single class of {model_name} matches {len(unknown)} of the data's:"
            fix = (
                "If the model and the data are the right ones, rename or remove those folders, or "
                "pass --no-labels (labels=False in Python)."
            )
            raise RcjaxError("\n".join([cause, *lines, fix]))
        return np.array(matches, int)


def open_examples(data: Images | Examples, *, labels: bool = True) -> Examples:
    """Of a data source with splits, the held-out one. Any other images have no labels."""
    if isinstance(data, Examples):
        return data
    name = source_name(data) if isinstance(data, str | os.PathLike) else ""
    if is_packed(name) or (name and labels and kind_of(as_path(name)) == "folder"):
        source = functools.cache(lambda exif: open_source(name, exif=exif, labels=labels))
        classes = source(True).classes if labels else ()
        training = source(True).train if source(True).test or source(True).validation else None

        def dataset(exif: bool) -> Dataset:
            return source(exif).test or source(exif).validation or source(exif).train

    else:
        classes, training, images = (), None, list_images(data)

        @functools.cache
        def dataset(exif: bool) -> Dataset:
            return dataset_of(images, exif)

    if not dataset(True).size:
        raise RcjaxError("No images were given.")
    order = np.random.RandomState(0).permutation(dataset(True).size)
    return Examples(dataset, classes, order, SkippedImages(), training)
