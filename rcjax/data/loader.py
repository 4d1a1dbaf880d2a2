"""The batches of uint8 images that a run trains and is scored on."""

import contextlib
import math
from collections.abc import Callable, Generator
from typing import NamedTuple

import grain
import numpy as np
from jaxtyping import Array, Bool, Int, UInt8

from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.core.threads import readers
from rcjax.data.dataset import Dataset
from rcjax.data.images import BrokenImageError, Picture
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.streaming import SkippedImages

_MAX_BROKEN_IN_A_ROW = 1000


class Batch(NamedTuple):
    """Examples on their way to the accelerator. `mask` is false for padding and broken images."""

    image: UInt8[Array, "batch size size channels"]
    label: Int[Array, "batch"]
    index: Int[Array, "batch"]  # type: ignore[assignment]  # Hides tuple.index.
    mask: Bool[Array, "batch"]


Batches = Generator[Batch, None, None]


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

    def __len__(self) -> int:
        """The number of batches in one pass."""
        return math.ceil(self.dataset.size / self.batch_size)

    def in_order(self) -> Batches:
        """Every example once. The last batch is padded, so all have one shape."""
        batches = grain.MapDataset.range(self.dataset.size).batch(self.batch_size)
        return _read_ahead(batches, self._masked_batch)

    def in_order_as_trained(self) -> Batches:
        """Every example as `shuffled` would give it. The last batch wraps round to the first."""
        indices = grain.MapDataset.range(len(self) * self.batch_size)
        wrapped = indices.map(lambda index: index % self.dataset.size)
        return _read_ahead(wrapped.batch(self.batch_size), self._full_batch)

    def shuffled(self, seed: int, start: int, stop: int) -> Batches:
        """The batches of steps `start` to `stop`, which are always full.

        A step's batch depends only on the seed and the step, so resuming needs no stored state.
        """
        return _read_ahead(self.shuffled_indices(seed)[start:stop], self._full_batch)

    def shuffled_indices(self, seed: int) -> grain.MapDataset:
        """The example indices of each step, without end. Each epoch has a new order."""
        order = grain.MapDataset.range(self.dataset.size).shuffle(seed).repeat()
        return order.batch(self.batch_size)

    def blank_batch(self) -> Batch:
        """A batch of padding alone."""
        size, count = self.preprocessing.size, self.rows.stop - self.rows.start
        image = np.zeros((count, size, size, self.preprocessing.channels), np.uint8)
        label, index = np.zeros((2, count), np.int32)
        return Batch(image, label, index, np.zeros(count, bool))  # type: ignore[arg-type]

    def _read(self, index: int) -> tuple[Picture, int] | None:
        try:
            picture, label = self.dataset.read(index)
        except BrokenImageError as error:
            self.skipped.add(error)
            return None
        return self.preprocessing.fit(picture), label

    def _masked_batch(self, indices: np.ndarray) -> Batch:
        image, label, index, mask = batch = self.blank_batch()
        for row, i in enumerate(indices[self.rows].tolist()):
            index[row] = i
            if example := self._read(i):
                (image[row], label[row]), mask[row] = example, True
        return batch

    def _full_batch(self, indices: np.ndarray) -> Batch:
        """Another example stands in for a broken one: a blank would skew BatchNorm."""
        batch = self._masked_batch(indices)
        for row in np.flatnonzero(~batch.mask):
            index, (picture, label) = self._stand_in(int(batch.index[row]))
            for array, value in zip(batch, (picture, label, index, True), strict=True):
                array[row] = value
        return batch

    def _stand_in(self, broken: int) -> tuple[int, tuple[Picture, int]]:
        candidates = grain.MapDataset.range(self.dataset.size).shuffle(broken)
        for attempt in range(min(self.dataset.size, _MAX_BROKEN_IN_A_ROW)):
            if example := self._read(candidates[attempt]):
                return candidates[attempt], example
        raise RcjaxError("None of the training images tried can be read. Check the files named.")


def _read_ahead(indices: grain.MapDataset, read: Callable[[np.ndarray], Batch]) -> Batches:
    options = grain.ReadOptions(num_threads=readers(), prefetch_buffer_size=readers())
    with contextlib.closing(iter(indices.map(read).to_iter_dataset(options))) as batches:
        yield from batches
