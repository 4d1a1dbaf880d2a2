"""RC-CNN's retrieval experiment: UKBench's N-S score, with turned queries and distractors."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import PathLike, as_path
from rcjax.core.progress import counted, job, part, progress_bar
from rcjax.data.batching import in_lists
from rcjax.data.dataset import Dataset
from rcjax.data.files import find_images
from rcjax.data.inputs import dataset_of
from rcjax.data.streaming import SkippedImages
from rcjax.hosts.predictor import Predictor, stream
from rcjax.searching.neighbours import nearest
from rcjax.searching.sift import sift_encoder

TOP = 4

# Streams the index and the vector of each readable picture among some files, after quarter turns.
Encoder = Callable[[Sequence[str], int], Iterator[tuple[int, np.ndarray]]]


def objects_of(paths: Sequence[str]) -> np.ndarray:
    """Numbers what each picture shows: by its folder, or by UKBench's names, four in a row."""

    def key(path: Path) -> str:
        number = re.fullmatch(r"ukbench(\d+)", path.stem, re.IGNORECASE)
        return f"{path.parent}/{int(number[1]) // TOP}" if number else str(path.parent)

    names, objects = np.unique([key(Path(path)) for path in paths], return_inverse=True)
    if len(names) < 2:
        raise RcjaxError(
            "Retrieval needs pictures of two objects or more. Give a folder with a subfolder for "
            "each, or with UKBench's file names."
        )
    return objects


def retrieval_files(data: PathLike, distractors: PathLike | None) -> tuple[list[str], list[str]]:
    """Lists the objects' pictures and the distractors. It refuses a folder of one object."""
    objects_of(paths := find_images([as_path(data)]))
    return paths, find_images([as_path(distractors)]) if distractors else []


def score_retrieval(
    models: Mapping[str, Predictor], paths: list[str], others: list[str], sift_words: int | None
) -> dict[str, dict[str, Any]]:
    """Scores each model, and SIFT if it is given a number of words."""
    skipped = SkippedImages()

    def encoder(model: Predictor) -> Encoder:
        def encode(files: Sequence[str], quarters: int) -> Iterator[tuple[int, np.ndarray]]:
            rows = stream(model, _turned(files, quarters, model.preprocessing.exif), skipped)
            return ((index, row["embedding"]) for index, row in rows)

        return encode

    encoders = {name: encoder(model) for name, model in models.items()}
    if sift_words is not None:
        sift = sift_encoder(dataset_of(paths, True), sift_words, skipped)
        encoders["SIFT"] = lambda files, quarters: sift(_turned(files, quarters, exif=True))
    scores: dict[str, dict[str, Any]] = {}
    with job("Scoring"):
        for name, encode in encoders.items():
            with part(1 / (len(encoders) - len(scores))):
                scores[name] = ns_scores(encode, paths, others, name)
    return scores


def _turned(paths: Sequence[str], quarters: int, exif: bool) -> Dataset:
    dataset = dataset_of(paths, exif)
    return Dataset(dataset.size, lambda i: (np.rot90(dataset.read(i)[0], quarters), 0))


def ns_scores(
    encode: Encoder, paths: Sequence[str], distractors: Sequence[str], name: str
) -> dict[str, dict[str, Any]]:
    """The mean number of a query's four nearest pictures that show its object, itself included.

    Every picture is a query, upright and after each quarter turn, against the upright ones. A
    standard error is over objects, as the pictures of one succeed and fail together.
    """
    objects = objects_of(paths)
    with progress_bar(None, name, 4 * len(paths) + len(distractors), unit="image") as bar:

        def vectors(files: Sequence[str], quarters: int) -> Iterator[tuple[int, np.ndarray]]:
            return counted(encode(files, quarters), bar)

        by_turn = [dict(vectors(paths, quarters)) for quarters in range(4)]
        if not by_turn[0]:
            raise RcjaxError("None of the images can be read. Check the files named.")
        objects = objects[list(by_turn[0])]
        queries = np.stack([vector for turn in by_turn for vector in turn.values()])
        gallery = [queries[: len(objects)]]
        found = {"": nearest(queries, gallery, TOP)[0]}
        if distractors:
            others = (vector for _, vector in vectors(distractors, 0))
            parts = map(np.stack, in_lists(others, 1024))
            found["_with_distractors"] = nearest(queries, itertools.chain(gallery, parts), TOP)[0]

    scores = {}
    for suffix, index in found.items():
        shown = np.append(objects, -1)[np.minimum(index, len(objects))]
        hits = (shown.reshape(4, len(objects), -1) == objects[:, None]).sum(axis=-1)
        for kind, values in {"upright": hits[0], "turned": hits[1:].mean(axis=0)}.items():
            by_object = np.bincount(objects, values - values.mean())
            error = np.sqrt(np.square(by_object).sum()) / len(values)
            scores[kind + suffix] = {"score": float(values.mean()), "standard_error": float(error)}
    return scores
