"""The embeddings of image files, and the .npz file that stores them."""

import zipfile
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from jaxtyping import Float

from rcjax.data.loader import SkippedImages
from rcjax.errors import RcjaxError
from rcjax.predictor import Predictor, predict_files
from rcjax.progress import progress_bar
from rcjax.storage import FORMAT_VERSION, check_version


class Embeddings(NamedTuple):
    """Vectors can be compared only with those of a model with the same `fingerprint`."""

    paths: np.ndarray
    embeddings: Float[np.ndarray, "images dimensions"]
    fingerprint: str


def embed_files(predictor: Predictor, paths: list[str], skipped: SkippedImages) -> Embeddings:
    """Broken files go to `skipped`, and get no row."""
    rows = predict_files(predictor, paths, skipped)
    readable: list[str] = []
    for path, row in progress_bar(rows, "Embedding", len(paths), unit="image"):
        if not readable:
            vectors = np.empty((len(paths), len(row["embedding"])), np.float32)
        vectors[len(readable)] = row["embedding"]
        readable.append(path)
    return Embeddings(np.array(readable), vectors[: len(readable)], predictor.fingerprint)


def write_embeddings(file: BinaryIO, embeddings: Embeddings) -> None:
    np.savez(file, **embeddings._asdict(), format_version=FORMAT_VERSION)


def read_embeddings(path: Path) -> Embeddings:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            check_version(path, arrays["format_version"].item())
            paths, vectors, fingerprint = (arrays[name] for name in Embeddings._fields)
    except RcjaxError:
        raise
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise RcjaxError(f"{path} is damaged, or was not written by rcjax embed.") from error
    if vectors.ndim != 2 or paths.shape != vectors.shape[:1] or not len(paths):
        raise RcjaxError(f"{path} doesn't have one row of embeddings for each of its paths.")
    if vectors.dtype.kind != "f" or not np.isfinite(vectors.sum(dtype=float)):
        raise RcjaxError(f"{path} holds embeddings that are not finite numbers. Embed it again.")
    return Embeddings(paths, vectors, str(fingerprint))
