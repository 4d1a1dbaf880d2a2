"""Runs a finished repair on the held-out photos, as `predict` would, for its report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rcjax.core.progress import progress_bar
from rcjax.core.trees import stacked
from rcjax.data.images import Picture
from rcjax.data.streaming import SkippedImages, readable
from rcjax.evaluation.intervals import difference, interval
from rcjax.evaluation.payoff import payoff
from rcjax.evaluation.timing import compare_times
from rcjax.hosts.predictor import Predictor, answers_for, predictor_of
from rcjax.hosts.tasks import LABELS, VALUES, Answers, Task
from rcjax.repairing.photos import Photos
from rcjax.repairing.repair import Repair
from rcjax.repairing.turning.proposals import Turns, apart

Rows = dict[str, Any]


def check(
    repair: Repair, photos: Photos, skipped: SkippedImages
) -> tuple[dict[str, Any], dict[str, float]]:
    """The measured part of a report, and the time under each change as a multiple of the host's."""
    host, model = predictor_of(repair.host), repair.predictor()
    rows: dict[str, dict[str, Any]] = {name: {} for name in ("none", *photos.names)}
    turns, times, gains = Turns.among(photos.changes), {}, {}
    clean: dict[str, Rows] = {}

    def read(index: int) -> dict[str, tuple[Picture, Picture, float]]:
        cases = [photos.turned(index, name) for name in rows]
        views = list(dict.fromkeys(view for case in cases for view in case[:2]))
        pictures = dict(zip(views, photos.read(index, views), strict=True))
        shown = ((pictures[a], pictures[b], degrees) for a, b, degrees in cases)
        return dict(zip(rows, shown, strict=True))

    cases = dict(readable(range(photos.held_out), read, skipped))
    usable = photos.check_readable(skipped, any_read=bool(cases))
    originals = photos.originals.take(np.array(list(cases)))

    for name, row in progress_bar(rows.items(), "Checking", len(rows), unit="change"):
        turn, rest = photos.sums.get(name, (name, name))
        upright, changed, degrees = zip(*(case[name] for case in cases.values()), strict=True)
        before, after = _answers(host, changed), _answers(model, changed)
        clean = clean or {"host": before, "model": after}
        wanted = _answers(host, upright) if turn in dict(turns.tilts) else clean["host"]
        was_right, hosts_own = _agrees(host.task, wanted, before), wanted
        if repair.averages and turn in turns.names:  # The host's answer is then an arbitrary one.
            wanted = _answers(model, upright) if turn in dict(turns.tilts) else clean["model"]
        is_right = _agrees(host.task, wanted, after)
        if host.task in (LABELS, VALUES):
            row["mean_change"] = [_mean_change(hosts_own, before), _mean_change(wanted, after)]
        row |= {"before": was_right.mean().item(), "after": is_right.mean().item()}
        gains[name] = difference(was_right, is_right)
        row |= {"interval": interval(is_right), "gain": gains[name]["interval"]}
        if name in model.changes:
            row["found"] = np.mean(after["change"] == model.changes.index(name)).item()
        if turn in dict(turns.tilts) and repair.turning:
            row["median_error"] = np.median(apart(after["angle"], np.array(degrees))).item()
        if name != "none":
            is_averaged = bool(repair.averages) and turn in turns.names
            row["kept"] = is_averaged or turn in model.changes or rest in model.changes
        if name in photos.sums:
            row["parts"] = [turn, rest]
        if spent := compare_times(host, model, changed, originals):
            times[name] = spent.repair / spent.host

    counts = {"photos": usable - len(cases), "held_out": len(cases)}
    weighed = payoff([gains[name] for name in photos.names], gains["none"])
    return {**counts, "skipped_images": skipped.names(), "changes": rows, **weighed}, times


def _answers(model: Predictor, squares: Sequence[Picture]) -> Rows:
    return stacked(row for _, row in answers_for(model, enumerate(squares)))


def _agrees(task: Task, clean: Rows, other: Rows) -> np.ndarray:
    return np.asarray(task.agrees(*(Answers(x["logits"], x["embedding"]) for x in (clean, other))))


def _mean_change(clean: Rows, other: Rows) -> float:
    return abs(other["scores"] - clean["scores"]).mean(dtype=float).item()
