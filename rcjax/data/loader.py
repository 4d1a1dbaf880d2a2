"""The batches of uint8 images that a run trains and is scored on."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Int, UInt8

from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.core.root_logger import root_logger_kept
from rcjax.data.dataset import Dataset
from rcjax.data.images import BrokenImageError, Picture
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.streaming import SkippedImages
from rcjax.data.workers import read_ahead, worker_count

with root_logger_kept():
    import grain

_MAX_BROKEN_IN_A_ROW = 1000


class Batch(NamedTuple):
    """Examples on their way to the accelerator. `mask` is false for padding and broken images."""

    image: UInt8[Array, "batch height width channels"]
    label: Int[Array, "batch"]
    index: Int[Array, "batch"]  # type: ignore[assignment]  # Hides tuple.index.
    mask: Bool[Array, "batch"]


Batches = Generator[Batch, None, None]
_Read = tuple[Batch, list[BrokenImageError]]


class Loader:
    """Decodes, resizes and batches the examples of a data set.

    If the processes of a run have `shared` it, each reads and gets only its own rows of a batch.
    """

    def __init__(
        self,
        dataset: Dataset,
        preprocessing: Preprocessing,
        batch_size: int,
        skipped: SkippedImages | None = None,
        *,
        shared: bool = False,
    ) -> None:
        self.dataset = dataset
        self.preprocessing = preprocessing
        self.batch_size = batch_size
        self.skipped = skipped or SkippedImages()
        self.rows = parallel.own_share(batch_size) if shared else slice(0, batch_size)
        self._reader = _Reader(dataset.for_scale(preprocessing.scale), preprocessing, self.rows)

    def __len__(self) -> int:
        """The number of batches in one pass."""
        return math.ceil(self.dataset.size / self.batch_size)

    def in_order(self) -> Batches:
        """Every example once. The last batch is padded, so all have one shape."""
        batches = grain.MapDataset.range(self.dataset.size).batch(self.batch_size)
        return self._batches(batches, self._reader.for_scoring)

    def in_order_as_trained(self) -> Batches:
        """Every example as `shuffled` would give it. The last batch wraps round to the first."""
        indices = grain.MapDataset.range(len(self) * self.batch_size)
        wrapped = indices.map(lambda index: index % self.dataset.size)
        return self._batches(wrapped.batch(self.batch_size), self._reader.for_training)

    def shuffled(self, seed: int, start: int, stop: int) -> Batches:
        """The batches of steps `start` to `stop`, which are always full.

        A step's batch depends only on the seed and the step, so resuming needs no stored state.
        """
        indices, decodes = self.shuffled_indices(seed)[start:stop], self.dataset.is_encoded
        workers = worker_count(self.blank_batch().image.nbytes, decodes=decodes)
        return self._batches(indices, self._reader.for_training, min(workers, stop - start))

    def shuffled_indices(self, seed: int) -> grain.MapDataset:
        """The example indices of each step, without end. Each epoch has a new order."""
        order = grain.MapDataset.range(self.dataset.size).shuffle(seed).repeat()
        return order.batch(self.batch_size)

    def blank_batch(self) -> Batch:
        """A batch of padding alone."""
        return self._reader.blank()

    def _batches(
        self, indices: grain.MapDataset, read: Callable[[np.ndarray], _Read], workers: int = 0
    ) -> Batches:
        with contextlib.closing(read_ahead(indices.map(read), workers)) as batches:
            for batch, broken in batches:
                for error in broken:
                    self.skipped.add(error)
                # A worker's arrays are in shared memory, which is scarce.
                yield Batch._make(map(np.array, batch)) if workers else batch


@dataclasses.dataclass(frozen=True)
class _Reader:
    """Makes one batch. It keeps no state, so that a worker process can have a copy."""

    dataset: Dataset
    preprocessing: Preprocessing
    rows: slice

    def blank(self) -> Batch:
        size, count = self.preprocessing.fitted_size, self.rows.stop - self.rows.start
        image = np.zeros((count, *size, self.preprocessing.channels), np.uint8)
        label, index = np.zeros((2, count), np.int32)
        return Batch(image, label, index, np.zeros(count, bool))  # type: ignore[arg-type]

    def for_scoring(self, indices: np.ndarray) -> _Read:
        """Reads a batch, and masks its broken images."""
        image, label, index, mask = batch = self.blank()
        broken: list[BrokenImageError] = []
        for row, i in enumerate(indices[self.rows].tolist()):
            index[row] = i
            if example := self._read(i, broken):
                (image[row], label[row]), mask[row] = example, True
        return batch, broken

    def for_training(self, indices: np.ndarray) -> _Read:
        """Reads a batch, and replaces each broken image, as a blank would skew BatchNorm."""
        batch, broken = self.for_scoring(indices)
        for row in np.flatnonzero(~batch.mask):
            index, (picture, label) = self._substitute(int(batch.index[row]), broken)
            for array, value in zip(batch, (picture, label, index, True), strict=True):
                array[row] = value
        return batch, broken

    def _read(self, index: int, broken: list[BrokenImageError]) -> tuple[Picture, int] | None:
        try:
            picture, label = self.dataset.read(index)
        except BrokenImageError as error:
            broken.append(BrokenImageError(error.name, error.reason))  # Without its frames' pixels.
            return None
        return self.preprocessing.fit_quickly(picture), label

    def _substitute(
        self, index: int, broken: list[BrokenImageError]
    ) -> tuple[int, tuple[Picture, int]]:
        candidates = grain.MapDataset.range(self.dataset.size).shuffle(index)
        for attempt in range(min(self.dataset.size, _MAX_BROKEN_IN_A_ROW)):
            if example := self._read(candidates[attempt], broken):
                return candidates[attempt], example
        raise RcjaxError(f"None of the training images tried can be read. {broken[0]}")
