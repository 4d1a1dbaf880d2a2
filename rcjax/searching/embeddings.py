"""The embeddings of image files, and the .npz file that stores them."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from jaxtyping import Float

from rcjax.core.errors import RcjaxError
from rcjax.core.formats import check_version
from rcjax.core.progress import progress_bar
from rcjax.data.inputs import Item
from rcjax.data.reading import read_arrays
from rcjax.data.streaming import SkippedImages
from rcjax.hosts.predictor import Predictor, predict_files

_VERSION = 1
_ARRAYS = ("paths", "embeddings", "fingerprint")


class Embeddings(NamedTuple):
    """A vector for each path. Vectors can be compared only if their `fingerprint` is the same."""

    paths: np.ndarray
    embeddings: Float[np.ndarray, "images dimensions"]
    fingerprint: str


def embed_files(
    predictor: Predictor, paths: Sequence[Item], skipped: SkippedImages, *, shared: bool = False
) -> Embeddings:
    """Embeds each file. Broken ones go to `skipped`, and get no row."""
    rows = predict_files(predictor, paths, skipped, shared=shared)
    readable: list[str] = []
    for path, row in progress_bar(rows, "Embedding", len(paths), unit="image"):
        if not readable:
            vectors = np.empty((len(paths), len(row["embedding"])), np.float32)
        vectors[len(readable)] = row["embedding"]
        readable.append(path)
    return Embeddings(np.array(readable), vectors[: len(readable)], predictor.fingerprint)


def write_embeddings(file: BinaryIO, embeddings: Embeddings) -> None:
    paths, vectors, model = embeddings
    np.savez(file, paths=paths, embeddings=vectors, fingerprint=model, format_version=_VERSION)


def read_embeddings(path: Path) -> Embeddings:
    damaged = f"{path} is damaged, or was not written by rcjax embed."
    version = read_arrays(path, lambda _: ["format_version"], lambda _: damaged)["format_version"]
    if version.size != 1 or version.dtype.kind not in "iu":
        raise RcjaxError(damaged)
    check_version(path, version.item(), newest=_VERSION)
    arrays = read_arrays(path, lambda _: list(_ARRAYS), lambda _: damaged)
    paths, vectors, fingerprint = arrays.values()
    if paths.dtype.kind != "U":
        raise RcjaxError(damaged)
    if vectors.ndim != 2 or paths.shape != vectors.shape[:1] or not len(paths):
        raise RcjaxError(f"{path} doesn't have one row of embeddings for each of its paths.")
    if vectors.dtype.kind != "f" or not np.isfinite(vectors.sum(dtype=float)):
        raise RcjaxError(f"{path} holds embeddings that are not finite numbers. Embed it again.")
    return Embeddings(paths, vectors, str(fingerprint))
