"""Finds each query's nearest pictures in a gallery."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rcjax.core.counts import as_count
from rcjax.core.errors import RcjaxError
from rcjax.core.progress import job, part
from rcjax.data.files import find_images
from rcjax.data.inputs import Item
from rcjax.data.streaming import SkippedImages
from rcjax.hosts.predictor import Predictor, known_as
from rcjax.searching.embeddings import Embeddings, embed_files, read_embeddings
from rcjax.searching.neighbours import nearest

# A query that is in the gallery ranks before up to this many copies, which are this near.
_COPIES, _SAME = 16, 1e-4


def matches(
    model: Predictor, gallery: Path, queries: Sequence[Item], top: int, skipped: SkippedImages
) -> Iterator[dict[str, Any]]:
    """Yields a row for each of the `top` matches of each query, as `rcjax.search` gives them."""
    top = as_count(top, "The number of matches")
    files = [] if gallery.is_file() else find_images([gallery])
    with job("Searching"):
        with part(len(files) / max(1, len(files) + len(queries))):
            known = embed_files(model, files, skipped) if files else _stored(model, gallery)
        asked = embed_files(model, queries, skipped)
    if known.embeddings.shape[1] != asked.embeddings.shape[1]:
        raise RcjaxError(f"The vectors in {gallery} are not of this model's size. Embed it again.")
    found = nearest(asked.embeddings, [known.embeddings], min(top + _COPIES, len(known.paths)))

    def rows(query: str, index: np.ndarray, distances: np.ndarray) -> list[dict[str, Any]]:
        paths = known.paths[index].tolist()
        for tied in np.flatnonzero(distances <= distances[0] + _SAME):
            if os.path.realpath(paths[tied]) == os.path.realpath(query):
                paths.insert(0, paths.pop(tied))
        return [
            {"query": query, "rank": rank, "path": path, "distance": float(distance)}
            for rank, (path, distance) in enumerate(zip(paths[:top], distances, strict=False), 1)
        ]

    return (row for each in map(rows, asked.paths.tolist(), *found) for row in each)


def _stored(model: Predictor, gallery: Path) -> Embeddings:
    stored = read_embeddings(gallery)
    if stored.fingerprint not in known_as(model):
        raise RcjaxError(
            f"{gallery} was made by an incompatible model: its fingerprint is "
            f"{stored.fingerprint[:12]}, and this model's is {model.fingerprint[:12]}. Search with "
            "that model or a repair of it, or embed the gallery again."
        )
    return stored
