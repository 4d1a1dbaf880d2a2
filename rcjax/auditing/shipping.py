"""The figures that say whether a repair is worth shipping in place of its host."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rcjax.changes.change import Change
from rcjax.data.streaming import readable
from rcjax.evaluation.answers import agree
from rcjax.evaluation.distortions import DISTORTIONS, unwarped
from rcjax.evaluation.examples import Examples
from rcjax.evaluation.intervals import difference
from rcjax.evaluation.outcomes import Outcomes, differences
from rcjax.evaluation.pairs import is_paired
from rcjax.evaluation.payoff import payoff
from rcjax.evaluation.timing import compare_times
from rcjax.hosts.predictor import Predictor
from rcjax.hosts.tasks import CLASSES

_TIMED_PHOTOS = 128

Record = dict[str, Any]


def milliseconds(
    host: Predictor, repair: Predictor, aims: Sequence[Change], examples: Examples
) -> dict[str, dict[str, float]]:
    """Each model's time for a photo, as ["clean" or "changed"]["host" or "repair"].

    A kind of photo is left out if its rounds disagree.
    """
    if not aims:
        return {}
    if examples.pairs and any(map(is_paired, aims)):  # They can show every change.
        examples = examples.pairs
    indices = examples.at_most(_TIMED_PHOTOS).indices.tolist()
    aim_of, fit = dict(zip(indices, itertools.cycle(aims))), host.preprocessing

    def read(index: int) -> list[np.ndarray]:
        changes = DISTORTIONS["none"], aim_of[index]
        return [x.square for x in unwarped(examples, index, changes, fit)[0]]

    pictures = dict(readable(indices, read, examples.skipped))
    photos, times = examples.dataset(fit.exif).take(np.array(list(pictures))), {}
    for place, kind in enumerate(("clean", "changed")):
        if spent := compare_times(host, repair, [x[place] for x in pictures.values()], photos):
            times[kind] = {"host": 1000 * spent.host, "repair": 1000 * spent.repair}
    return times


def weigh(before: Outcomes, after: Outcomes, aims: list[str], classes: Sequence[str]) -> Record:
    """Compares a host's outcomes with its repair's. `aims` are the changes that it is meant for.

    On clean images both are held to the labels. If a gain is in agreement, the loss must be too,
    so they are then held to the host's answers.
    """
    labelled = all(before[name].labelled for name in ("none", *aims))
    truth = before["none"].truth if labelled else before["none"].clean
    task = before["none"].task
    was_right, is_right = (agree(task, truth, each["none"].answer) for each in (before, after))
    clean, changes = difference(was_right, is_right), differences(before, after)
    return {
        **payoff([changes[name] for name in aims], clean),
        "labelled": labelled,
        "gains": {name: changes[name] for name in aims},
        "losses": {
            name: change
            for name, change in changes.items()
            if name != "none" and change["difference"] < 0 and change["p"] < 0.05
        },
        "clean": clean,
        "classes": _classes_that_lose(truth, was_right, is_right, classes)
        if task is CLASSES
        else [],
    }


def _classes_that_lose(
    truth: np.ndarray, was_right: np.ndarray, is_right: np.ndarray, classes: Sequence[str]
) -> list[Record]:
    images, before, after = (
        collections.Counter(x.tolist()) for x in (truth, truth[was_right], truth[is_right])
    )
    return [
        {"class": classes[x], "images": images[x], "host": before[x], "repair": after[x]}
        for x, _ in (before - after).most_common()
    ]
