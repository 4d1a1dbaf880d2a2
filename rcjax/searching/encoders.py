"""What retrieval scores: ways from files to vectors."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rcjax.data.dataset import Dataset
from rcjax.data.inputs import dataset_of
from rcjax.data.streaming import SkippedImages
from rcjax.hosts.predictor import Predictor, stream

# Streams the index and the vector of each readable picture among some files, after a turn.
Encoder = Callable[[Sequence[str], int], Iterator[tuple[int, np.ndarray]]]


def turned(paths: Sequence[str], quarters: int, *, exif: bool = True) -> Dataset:
    dataset = dataset_of(paths, exif)
    return Dataset(dataset.size, lambda i: (np.rot90(dataset.read(i)[0], quarters), 0))


def model_encoder(model: Predictor, skipped: SkippedImages) -> Encoder:
    def encode(paths: Sequence[str], quarters: int) -> Iterator[tuple[int, np.ndarray]]:
        dataset = turned(paths, quarters, exif=model.preprocessing.exif)
        return ((index, row["embedding"]) for index, row in stream(model, dataset, skipped))

    return encode
