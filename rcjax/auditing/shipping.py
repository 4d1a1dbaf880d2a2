"""Whether a repair is worth shipping in place of its host."""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rcjax.auditing.subjects import Subject
from rcjax.auditing.words import counted, listed, points
from rcjax.changes.change import Change
from rcjax.data.streaming import readable
from rcjax.evaluation.distortions import DISTORTIONS, unwarped
from rcjax.evaluation.examples import Examples
from rcjax.evaluation.intervals import difference
from rcjax.evaluation.outcomes import Outcomes, differences
from rcjax.evaluation.payoff import payoff
from rcjax.evaluation.timing import compare_times
from rcjax.hosts.predictor import Predictor

_NOTABLY_SLOWER, _MUCH_SLOWER = 1.5, 4
_TIMED_PHOTOS = 96
_NAMED_CLASSES = 5

Record = dict[str, Any]


def milliseconds(
    host: Predictor, repair: Predictor, aims: Sequence[Change], examples: Examples
) -> dict[str, dict[str, float]]:
    """Each model's time for a photo, as ["clean" or "changed"]["host" or "repair"].

    A kind of photo is left out if its rounds disagree.
    """
    indices = examples.at_most(_TIMED_PHOTOS).indices.tolist()
    aim_of, fit = dict(zip(indices, itertools.cycle(aims))), host.preprocessing

    def read(index: int) -> list[np.ndarray]:
        changes = DISTORTIONS["none"], aim_of[index]
        return [x.square for x in unwarped(examples.dataset(fit.exif), index, changes, fit)[0]]

    pictures = dict(readable(indices, read, examples.skipped))
    photos, times = examples.dataset(fit.exif).take(np.array(list(pictures))), {}
    for place, kind in enumerate(("clean", "changed")):
        if spent := compare_times(host, repair, [x[place] for x in pictures.values()], photos):
            times[kind] = {"host": 1000 * spent.host, "repair": 1000 * spent.repair}
    return times


def weigh(before: Outcomes, after: Outcomes, aims: list[str], classes: Sequence[str]) -> Record:
    """Compares a host's outcomes with its repair's. `aims` are the changes that it is meant for.

    On clean images both are held to the host's truth, which without labels is the host's answer.
    """
    truth, was_right = before["none"].truth, before["none"].right
    is_right = after["none"].answer == truth
    clean, changes = difference(was_right, is_right), differences(before, after)
    return {
        **payoff([changes[name] for name in aims], clean),
        "gains": {name: changes[name] for name in aims},
        "losses": {
            name: change
            for name, change in changes.items()
            if name != "none" and change["difference"] < 0 and change["p"] < 0.05
        },
        "clean": clean,
        "classes": _classes_that_lose(truth, was_right, is_right, classes),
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


def explain(shipping: Mapping[str, Any], repair: Subject, *, labelled: bool) -> Record:
    """A "headline", and the "reasons" for it."""
    reasons = list(_reasons(shipping, labelled))
    if repair.could_be_quicker and _slowdown(shipping, "clean") >= _MUCH_SLOWER:
        reasons.append("A repair with --effort fast would be quicker, but finds fewer turns.")
    return {"headline": _headline(shipping), "reasons": reasons}


def _headline(shipping: Mapping[str, Any]) -> str:
    repair, host = shipping["repair"], shipping["host"]
    if shipping["worth_shipping"] is None:
        return f"It takes more photos to tell if {repair} is worth shipping in place of {host}."
    if not shipping["gain_is_sure"]:
        return f"{repair} is not worth shipping: it gains no more over {host} than chance would."
    share = f"more than {math.ceil(100 * shipping['break_even'])}% of your photos are changed"
    if not shipping["worth_shipping"]:
        return f"{repair} is not worth shipping in place of {host}, unless {share}."
    slower = _slowdown(shipping, "clean")
    conditions = [share] * bool(shipping["break_even"])
    conditions += [f"you can afford {slower:.1f} times the time"] * (slower >= _NOTABLY_SLOWER)
    when = f", if {listed(conditions)}" if conditions else ""
    return f"{repair} is worth shipping in place of {host}{when}."


def _reasons(shipping: Mapping[str, Any], labelled: bool) -> Iterator[str]:
    gains, clean, classes = shipping["gains"], shipping["clean"], shipping["classes"]
    amount = f"{100 * abs(shipping['gain']):.1f} points{' on average' * (len(gains) > 1)}"
    yield f"It {'loses' if shipping['gain'] < 0 else 'gains'} {amount} under {listed(gains)}."
    for name, change in shipping["losses"].items():
        yield f"It loses {points(change, -1)} under {name}."
    if not labelled:
        yield f"On clean photos it alters {abs(clean['difference']):.1%} of the host's answers."
    elif clean["difference"] > 0:
        yield f"On clean photos it gains {points(clean, 1)}."
    else:
        yield f"On clean photos it loses {points(clean, -1)}."
    if classes:
        named = [
            f"{x['class'].split(',')[0]} ({x['host'] - x['repair']} of {x['images']} lost)"
            for x in classes[:_NAMED_CLASSES]
        ]
        more = [counted(len(classes) - len(named), "other")] * (len(classes) > len(named))
        yield f"The classes that lose clean photos are {listed(named + more)}."
    for kind in ("clean", "changed"):
        if times := shipping["milliseconds"].get(kind):
            yield (
                f"It takes {_slowdown(shipping, kind):.1f} times as long on a {kind} photo "
                f"({times['repair']:.1f} ms against {times['host']:.1f})."
            )
        else:
            yield f"Its time on a {kind} photo is left out, as repeated runs disagreed."


def _slowdown(shipping: Mapping[str, Any], photos: str) -> float:
    """It is 0 if it isn't known."""
    times = shipping["milliseconds"].get(photos)
    return times["repair"] / times["host"] if times else 0
