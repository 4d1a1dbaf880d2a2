"""Keeps an audit to photos and pairs that none of its repairs has learned from."""

import contextlib
import dataclasses
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rcjax.auditing.words import counted
from rcjax.core.errors import RcjaxError
from rcjax.core.paths import PathLike
from rcjax.data.inputs import dataset_of
from rcjax.evaluation.digests import digests_of
from rcjax.evaluation.examples import Examples, open_examples
from rcjax.evaluation.pairs import PAIRED, FilePair, digest_of_pairs, match_pairs
from rcjax.hosts.predictor import Predictor

_FEWEST = 20  # That must be left, if any are left out.


class TooFewLeftError(RcjaxError):
    def __init__(self, left_out: int, left: int, noun: str) -> None:
        super().__init__(
            f"A repair learned from {left_out:,} of the {counted(left_out + left, noun)}, so they "
            f"can't test it, and too few are left. Give {_FEWEST} or more {noun}s that it has not "
            "seen, and ideally several hundred."
        )


def unseen(
    examples: Examples, models: Collection[Predictor], most: int | None, noun: str = "photo"
) -> Examples:
    """It looks no further once it has the `most` that will be scored."""
    seen = {digest for model in models for digest in model.report.get("photo_digests", ())}
    if not seen:
        return examples
    datasets = [examples.dataset(exif) for exif in {model.preprocessing.exif for model in models}]
    waiting, fresh, left_out = examples.indices.tolist(), list[int](), 0
    while waiting and (count := (most or len(examples)) - len(fresh)):
        some, waiting = waiting[:count], waiting[count:]
        digests = [digests_of(dataset, some, examples.skipped) for dataset in datasets]
        new = [i for i in digests[0] if seen.isdisjoint(each.get(i) for each in digests)]
        fresh, left_out = fresh + new, left_out + len(digests[0]) - len(new)
    if left_out and len(fresh) < _FEWEST:
        raise TooFewLeftError(left_out, len(fresh), noun)
    return dataclasses.replace(examples, indices=np.array(fresh), left_out=left_out)


def remembered_folders(models: Iterable[Predictor]) -> Sequence[str] | None:
    """Those of the repairs' pairs, if they all had the same, and these are still as they were."""
    records = [model.report.get("pairs", {}) for model in models if _is_for_pairs(model)]
    if not records or not all(x and x["folders"] == records[0]["folders"] for x in records):
        return None
    with contextlib.suppress(RcjaxError):
        matched = match_pairs(*records[0]["folders"])
        if all(_held_out(record, matched) for record in records):
            return records[0]["folders"]
    return None


def open_pairs(
    folders: Sequence[PathLike], models: Collection[Predictor], most: int | None, *, labels: bool
) -> Examples:
    """The pairs that no repair has seen, or failing those, the ones that were held out."""
    matched = match_pairs(*folders)
    partners = {os.path.normpath(pair.before): pair.after for pair in matched}
    examples = _befores(folders[0], models, labels=labels)
    befores = [os.path.normpath(path) for path in examples.dataset(True).paths or ()]
    afters = [partners[path] for path in befores]
    examples = dataclasses.replace(examples, after=lambda exif: dataset_of(afters, exif))
    try:
        return unseen(examples.from_first_readable(), models, most, "pair").from_first_readable()
    except TooFewLeftError:
        held_out = [_held_out(model.report.get("pairs"), matched) for model in models]
        allowed = set(befores).intersection(*filter(None, held_out))
        if not any(held_out) or not allowed:
            raise
    examples = examples.only(np.array([i for i in examples.indices if befores[i] in allowed]))
    others = [model for model, own in zip(models, held_out, strict=True) if not own]
    examples = unseen(examples.from_first_readable(), others, most, "pair")
    return dataclasses.replace(examples.from_first_readable(), were_held_out=True)


def _befores(folder: PathLike, models: Iterable[Predictor], *, labels: bool) -> Examples:
    """Subfolders are labels only if they are the models' classes."""
    if labels:
        with contextlib.suppress(RcjaxError):
            examples = open_examples(folder)
            for model in models:
                examples.labels_for(model)
            return examples
    return open_examples(folder, labels=False)


def _is_for_pairs(model: Predictor) -> bool:
    return PAIRED in model.report.get("changes", ())


def _held_out(record: Mapping[str, Any] | None, matched: Sequence[FilePair]) -> set[str]:
    """The clean files of the pairs that a repair held out; none if any of those has changed."""
    if not record or max(record["held_out"]) >= len(matched):
        return set()
    pairs = [matched[place] for place in record["held_out"]]
    is_same = digest_of_pairs(pairs) == record["digest"]
    return {os.path.normpath(pair.before) for pair in pairs if is_same}
