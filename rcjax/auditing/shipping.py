"""Decides whether a repair is worth shipping in place of its host."""

import collections
import itertools
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from rcjax.auditing.models import AuditedModel
from rcjax.auditing.rows import Record
from rcjax.auditing.wording import paragraphs, sentences
from rcjax.changes.change import Change
from rcjax.data.streaming import readable
from rcjax.evaluation.eval_set import EvalSet
from rcjax.evaluation.inputs import CLEAN, read_inputs
from rcjax.evaluation.intervals import SIGNIFICANCE
from rcjax.evaluation.outcome import Outcomes
from rcjax.evaluation.outcomes import differences
from rcjax.evaluation.pairs import is_paired
from rcjax.evaluation.payoff import payoff
from rcjax.evaluation.timing import compare_times
from rcjax.hosts.predictor import Predictor

_TIMED_PHOTOS = 128


def milliseconds(
    host: Predictor, repair: Predictor, targets: Sequence[Change], data: EvalSet
) -> dict[str, dict[str, float]]:
    """Times each model on a photo, as ["clean" or "changed"]["host" or "repair"].

    A kind of photo is left out if its rounds disagree.
    """
    if not targets:
        return {}
    if data.pairs and any(map(is_paired, targets)):  # They can show every change.
        data = data.pairs
    indices = data.sample(_TIMED_PHOTOS).indices.tolist()
    target_of = dict(zip(indices, itertools.cycle(targets)))

    def read(index: int) -> list[np.ndarray]:
        inputs, _ = read_inputs(data, index, [CLEAN, target_of[index]], host.preprocessing)
        return [each.picture for each in inputs]

    pictures, times = dict(readable(indices, read, data.skipped)), {}
    photos = data.dataset(host.preprocessing.exif).take(np.array(list(pictures)))
    for place, kind in enumerate(("clean", "changed")):
        if spent := compare_times(host, repair, [x[place] for x in pictures.values()], photos):
            times[kind] = {"host": 1000 * spent.host, "repair": 1000 * spent.repair}
    return times


def weigh(
    before: Outcomes, after: Outcomes, targets: Sequence[str], classes: Sequence[str]
) -> dict[str, Any]:
    """Compares a host's outcomes with those of its repair, which is meant for the `targets`.

    On clean images both are held to the labels. If a gain is in agreement, the loss must be too,
    so they are then held to the host's answers.
    """
    labelled, task = all(before[x].labelled for x in ("none", *targets)), before["none"].task
    truth = before["none"].truth if labelled else before["none"].clean
    host, repair = (x["none"].held_to(truth, labelled=labelled) for x in (before, after))
    clean, changes = repair.gain_over(host), differences(before, after)
    gains = {name: changes[name] for name in targets}
    worse = {name: x for name, x in changes.items() if x["difference"] < 0 and name != "none"}
    return {
        **payoff(gains.values(), clean),
        "labelled": labelled,
        "gains": gains,
        "losses": {name: x for name, x in worse.items() if x["p"] < SIGNIFICANCE},
        "clean": clean,
        "classes": _classes_that_lose(truth, [host.right, repair.right], classes)
        if task.takes_labels
        else [],
    }


def conclude(
    shipping: Record, repair: AuditedModel, collapsed: Container[str], *, is_default: bool
) -> dict[str, Any]:
    """Withholds the verdict if anything casts doubt on it, and adds the "headline" and "reasons".

    A repair may be worth shipping for the changes that the user chose, but none is turned down
    while another of its changes might justify it. The `collapsed` models give one answer.
    """
    worth, doubt = shipping["worth_shipping"], None
    if not shipping["gains"] or (shipping["untried"] and (is_default or not worth)):
        doubt = "untried"
    elif shipping["host"] in collapsed or (worth and shipping["repair"] in collapsed):
        doubt = "one_answer"
    elif worth and not repair.knows_its_photos:
        doubt = "unknown_photos"
    slowdown = {kind: x["repair"] / x["host"] for kind, x in shipping["milliseconds"].items()}
    facts = {**shipping, "model": repair, "doubt": doubt, "slowdown": slowdown}
    words = {"headline": sentences("shipping", **facts), "reasons": paragraphs("reasons", **facts)}
    return {**shipping, "worth_shipping": None if doubt else worth, **words}


def _classes_that_lose(
    truth: np.ndarray, right: Sequence[np.ndarray], classes: Sequence[str]
) -> list[Record]:
    images = collections.Counter(truth.tolist())
    before, after = (collections.Counter(truth[rows].tolist()) for rows in right)
    return [
        {"class": classes[x], "images": images[x], "host": before[x], "repair": after[x]}
        for x, _ in (before - after).most_common()
    ]
