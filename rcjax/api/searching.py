"""Searches a gallery, and scores retrieval, with models that are given by name."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np

from rcjax.api.models import load, load_all
from rcjax.core.counts import as_count
from rcjax.core.errors import RcjaxError
from rcjax.core.paths import PathLike, as_path
from rcjax.data.files import find_images
from rcjax.data.inputs import Images, Item, list_images
from rcjax.data.loader import SkippedImages
from rcjax.hosts.predictor import Predictor
from rcjax.papers.opening import Model
from rcjax.searching.embeddings import Embeddings, embed_files, read_embeddings
from rcjax.searching.neighbours import nearest
from rcjax.searching.retrieval import model_encoder, ns_scores, objects_of
from rcjax.searching.sift import sift_encoder

_COPIES, _SAME = 16, 1e-4  # A query goes before up to this many copies, which are this near.


def search(
    model: Model, gallery: PathLike, queries: Images, *, top: int = 4
) -> list[dict[str, Any]]:
    """Finds each query's nearest pictures, exactly. Broken images are logged and left out.

    Args:
      model: what `load` takes, or a predictor.
      gallery: a folder, or a file from `rcjax embed` by this model, its host or a repair of it.
      queries: as `Predictor.predict` takes them. One without a path is named "image 0" and so on.
      top: the number of pictures for each query.

    Returns:
      A row for each match, with its "query", "rank" from 1, "path" and "distance". That is the
      Euclidean distance between RC-CNN's descriptors, from 0 to 2.
    """
    predictor = model if isinstance(model, Predictor) else load(model)
    asked = list_images(queries, predictor.preprocessing)
    return list(matches(predictor, as_path(gallery), asked, top, SkippedImages()))


def matches(
    model: Predictor, gallery: Path, queries: Sequence[Item], top: int, skipped: SkippedImages
) -> Iterator[dict[str, Any]]:
    top = as_count(top, "The number of matches")
    known = _open_gallery(model, gallery, skipped)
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


def _open_gallery(model: Predictor, gallery: Path, skipped: SkippedImages) -> Embeddings:
    if not gallery.is_file():
        return embed_files(model, find_images([gallery]), skipped)
    stored = read_embeddings(gallery)
    if stored.fingerprint != model.fingerprint:
        raise RcjaxError(
            f"{gallery} was made by an incompatible model: its fingerprint is "
            f"{stored.fingerprint[:12]}, and this model's is {model.fingerprint[:12]}. Search with "
            "that model or a repair of it, or embed the gallery again."
        )
    return stored


def retrieval(
    models: Model | Iterable[Model] | Mapping[str, Model],
    data: PathLike,
    *,
    distractors: PathLike | None = None,
    sift: int | None = None,
    host: Model | None = None,
) -> dict[str, dict[str, Any]]:
    """RC-CNN's retrieval experiment: each model's N-S score, of which 4 is perfect.

    Args:
      models: as for `audit`, or an empty list with `sift`.
      data: a folder with a subfolder of four pictures for each object, or with UKBench's names.
      distractors: a folder of unrelated pictures, to add to the gallery.
      sift: adds the SIFT bag-of-words baseline, with this many words. Needs the `sift` extra.
      host: as for `load`, for those of the models that have lenses.

    Returns:
      By model, the "score" and "standard_error" for "upright" and "turned" queries, and for
      "upright_with_distractors" and "turned_with_distractors".
    """
    paths, skipped = find_images([as_path(data)]), SkippedImages()
    objects_of(paths)
    others = find_images([as_path(distractors)]) if distractors else []
    has_models = not isinstance(models, Sized) or len(models) > 0
    loaded = {} if sift is not None and not has_models else load_all(models, host)
    encoders = {name: model_encoder(model.predictor, skipped) for name, model in loaded.items()}
    if sift is not None:
        encoders["SIFT"] = sift_encoder(paths, sift, skipped)
    return {name: ns_scores(encode, paths, others, name) for name, encode in encoders.items()}
