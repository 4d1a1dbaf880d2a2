"""Keeps an audit to photos and pairs that none of its repairs has learned from."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rcjax.core.errors import RcjaxError
from rcjax.data.inputs import Images, dataset_of
from rcjax.data.streaming import readable
from rcjax.evaluation.annotated import are_spatial, open_annotated
from rcjax.evaluation.digests import digest_of
from rcjax.evaluation.eval_set import EvalSet, open_eval_set
from rcjax.evaluation.pairs import PAIRED, FilePair, digest_of_pairs, match_pairs
from rcjax.hosts.predictor import Predictor

logger = logging.getLogger(__name__)

_MIN_UNSEEN = 20  # If any are left out.


class TooFewUnseenError(RcjaxError):
    """A repair has learned from nearly all the images."""


def unseen(data: EvalSet, models: Collection[Predictor], most: int | None) -> EvalSet:
    """Leaves out the images that a model learned from. It stops once it has `most` others."""
    data = data.from_first_readable()
    if not (seen := {x for model in models for x in model.report.get("photo_digests", ())}):
        return data
    datasets = [data.dataset(exif) for exif in {model.preprocessing.exif for model in models}]

    def is_new(index: int) -> bool:
        return seen.isdisjoint(digest_of(dataset.read(index)[0]) for dataset in datasets)

    kept, left_out = list[int](), 0
    for index, new in readable(data.indices.tolist(), is_new, data.skipped):
        if not new:
            left_out += 1
            continue
        kept.append(index)
        if len(kept) == most:
            break
    if left_out and len(kept) < _MIN_UNSEEN:
        noun = "pairs" if data.partners else "photos"
        raise TooFewUnseenError(
            f"A repair learned from {left_out:,} of the {left_out + len(kept):,} {noun}, so they "
            f"can't test it, and too few are left. Give {_MIN_UNSEEN} or more {noun} that it has "
            "not seen, and ideally several hundred."
        )
    data = dataclasses.replace(data, indices=np.array(kept), left_out=left_out)
    return data.from_first_readable()


def remembered_folders(models: Iterable[Predictor]) -> Sequence[str] | None:
    """The folders of the repairs' pairs, if all had the same ones and those are unchanged."""
    records = [x.report.get("pairs", {}) for x in models if PAIRED in x.report.get("changes", ())]
    if records and all(x and x["folders"] == records[0]["folders"] for x in records):
        with contextlib.suppress(RcjaxError):
            matched = match_pairs(*records[0]["folders"])
            if all(_held_out(record, matched) for record in records):
                return records[0]["folders"]
    return None


def open_pairs(
    folders: Sequence[str], models: Collection[Predictor], most: int | None, *, labels: bool
) -> EvalSet:
    """Opens the pairs that no repair has seen or, failing those, the ones that were held out."""
    matched, data = match_pairs(*folders), open_with_any_labels(folders[0], models, labels=labels)
    partners = {os.path.normpath(pair.before): pair.after for pair in matched}
    befores = [os.path.normpath(path) for path in data.dataset(True).paths or ()]
    afters = [partners[path] for path in befores]
    data = dataclasses.replace(data, partners=lambda exif: dataset_of(afters, exif))
    try:
        return unseen(data, models, most)
    except TooFewUnseenError:
        held_out = [_held_out(model.report.get("pairs"), matched) for model in models]
        allowed = set(befores).intersection(*filter(None, held_out))
        if not any(held_out) or not allowed:
            raise
    data = data.select(np.array([index for index in data.indices if befores[index] in allowed]))
    others = [model for model, own in zip(models, held_out, strict=True) if not own]
    return dataclasses.replace(unseen(data, others, most), held_out=True)


def open_with_any_labels(folder: Images, models: Collection[Predictor], *, labels: bool) -> EvalSet:
    """Opens pairs or field photos. Subfolders are labels only if they are the models' classes."""
    if are_spatial(models):
        return open_annotated(folder, models, labels=labels)
    if labels:
        try:
            data = open_eval_set(folder, labels=True)
            for model in models:
                data.labels_for(model)
            return data
        except RcjaxError as error:
            logger.warning("Warning: some photos are scored without their labels. %s", error)
    return open_eval_set(folder, labels=False)


def _held_out(record: Mapping[str, Any] | None, matched: Sequence[FilePair]) -> set[str]:
    """The clean files of the pairs that a repair held out; none if any of those has changed."""
    if not record or max(record["held_out"]) >= len(matched):
        return set()
    pairs = [matched[place] for place in record["held_out"]]
    is_same = digest_of_pairs(pairs) == record["digest"]
    return {os.path.normpath(pair.before) for pair in pairs if is_same}
