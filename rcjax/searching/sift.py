"""The retrieval baseline: a tf-idf bag of RootSIFT words."""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from rcjax.core.counts import as_count
from rcjax.core.errors import RcjaxError
from rcjax.data.dataset import Dataset
from rcjax.data.streaming import SkippedImages, readable

_MAX_SIDE, _MAX_KEYPOINTS = 640, 1000  # UKBench's pictures are 640 by 480.
_CONTRAST = 0.01  # At OpenCV's default of 0.04, smooth objects have hardly a keypoint.
_VOCABULARY_IMAGES, _MAX_WORDS = 500, 1_000_000


def sift_encoder(
    gallery: Dataset, words: int, skipped: SkippedImages
) -> Callable[[Dataset], Iterator[tuple[int, np.ndarray]]]:
    """Clusters a vocabulary from the gallery's pictures, and returns an encoder that uses it."""
    try:
        import cv2
        from sklearn.cluster import MiniBatchKMeans
    except ImportError as error:
        raise RcjaxError(
            'SIFT is an optional extra. In the clone of rcjax, run: pip install ".[sift]"'
        ) from error
    words = as_count(words, "The number of SIFT's words", high=_MAX_WORDS)

    def keypoints(dataset: Dataset) -> Iterator[tuple[int, np.ndarray]]:
        def read(index: int) -> np.ndarray:
            image = Image.fromarray(dataset.read(index)[0]).convert("L")
            image.thumbnail((_MAX_SIDE, _MAX_SIDE))
            sift = cv2.SIFT.create(_MAX_KEYPOINTS, contrastThreshold=_CONTRAST)
            _, found = sift.detectAndCompute(np.asarray(image), None)
            found = np.zeros((0, 128), np.float32) if found is None else found
            return np.sqrt(found / (found.sum(axis=1, keepdims=True) + 1e-9))

        return readable(range(dataset.size), read, skipped)

    chosen = np.random.RandomState(0).permutation(gallery.size)[:_VOCABULARY_IMAGES]
    sample = [found for _, found in keypoints(gallery.take(chosen))]
    if not (total := sum(map(len, sample))):
        raise RcjaxError("SIFT finds no keypoint in the pictures. They are too small or too plain.")
    words = min(words, total)
    clusters = MiniBatchKMeans(words, init="random", batch_size=4096, max_iter=10, n_init=1)
    clusters.set_params(random_state=0).fit(np.concatenate(sample))

    def counts(found: np.ndarray) -> np.ndarray:
        return np.bincount(clusters.predict(found) if len(found) else [], minlength=words)

    rarity = np.log((1 + len(sample)) / (1 + sum(counts(found) > 0 for found in sample)))

    def encode(dataset: Dataset) -> Iterator[tuple[int, np.ndarray]]:
        for index, found in keypoints(dataset):
            # A picture without words would be nearer to every query than an unrelated one is.
            yield index, np.append(counts(found) * rarity, 1e-9).astype(np.float32)

    return encode
