"""Runs a finished repair on the held-out photos, as `predict` would, for its report."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rcjax.changes.change import Change
from rcjax.changes.turns import is_tilt, is_turn, turn_and_rest
from rcjax.core.motion import Motion, onto, rotation
from rcjax.core.progress import progress_bar
from rcjax.core.sizes import Size
from rcjax.core.trees import stacked
from rcjax.data.dataset import Dataset
from rcjax.data.images import Picture
from rcjax.data.preprocessing import Preprocessing
from rcjax.evaluation.agreement import agrees, mean_changes
from rcjax.evaluation.intervals import difference, interval
from rcjax.evaluation.payoff import payoff
from rcjax.evaluation.timing import Times, compare_times
from rcjax.hosts.predictor import Predictor, answers_for, predictor_of
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.hosts.tasks import Answers
from rcjax.repairing.examples import Examples
from rcjax.repairing.field.diagnosis import Diagnosis, answers_of
from rcjax.repairing.orienting.angles import apart
from rcjax.repairing.orienting.orienter import Averager
from rcjax.repairing.padding import extents
from rcjax.repairing.repair import Repair
from rcjax.repairing.scores import score


class _Results(NamedTuple):
    """A row for each picture: the task's answer, the place of the change found, and the angle."""

    answers: Any
    change: np.ndarray
    angle: np.ndarray


def check(repair: Repair, examples: Examples) -> tuple[dict[str, Any], dict[str, float]]:
    """The measured part of a report, and the time under each change as a multiple of the host's."""
    host, model, task = predictor_of(repair.host), repair.predictor({}), repair.host.task
    changes: dict[str, Change | None] = {"none": None, **examples.changes}
    originals = examples.originals.take(np.array(examples.held_out))
    rows, gains, times, spent = {}, {}, {}, None

    for name, change in progress_bar(changes.items(), "Checking", len(changes)):
        turn, rest = turn_and_rest(change) if change else (None, None)
        turn = turn or (change if change and is_turn(change) else None)
        upright, changed, degrees = _pictures(examples, change)
        before, after, spent = _timed_results(host, model, changed, originals, spent)
        if change is None:
            clean = {host: before.answers, model: after.answers}
        is_tilted = bool(turn and is_tilt(turn))  # The upright photo is then cut in the same way.
        is_averaged = bool(turn) and isinstance(repair.orienter, Averager)
        hosts_own = wanted = _results(host, upright).answers if is_tilted else clean[host]
        if is_averaged:  # The host's answer on the clean photo is then an arbitrary one.
            wanted = _results(model, upright).answers if is_tilted else clean[model]
        if turn and isinstance(task, SpatialTask):
            motions = _motions(examples.preprocessing, upright, changed, degrees)
            hosts_own = wanted = [x.moved(y) for x, y in zip(wanted, motions, strict=True)]

        was_right, is_right = (
            agrees(task, hosts_own, before.answers),
            agrees(task, wanted, after.answers),
        )
        gains[name] = difference(was_right, is_right)
        rows[name] = row = {"before": was_right.mean().item(), "after": is_right.mean().item()}
        row |= {"interval": interval(is_right), "gain": gains[name]["interval"]}
        moves: Any = (
            mean_changes(task, hosts_own, before.answers),
            mean_changes(task, wanted, after.answers),
        )
        if moves[0] is not None:
            row["mean_change"] = [np.mean(x).item() for x in moves]
        if name in model.changes:
            row["found"] = np.mean(after.change == model.changes.index(name)).item()
        if is_tilted and not is_averaged:
            row["median_error"] = np.median(apart(after.angle, degrees)).item()
        if change:
            sides = [x.name for x in (turn, rest) if x and x != change]
            row["kept"] = is_averaged or bool({name, *sides} & set(model.changes))
            row |= {"parts": sides} if len(sides) == 2 else {}
        if spent:
            times[name] = spent.repair / spent.host

    counts = {"photos": len(examples.training), "held_out": len(examples.held_out)}
    weighed = payoff([gains[name] for name in examples.changes], gains["none"])
    return {**counts, "task": task.name, "changes": rows, **weighed}, times


def check_on_field(repair: Repair, field: Diagnosis) -> dict[str, Any]:
    """What can be measured on the field photos, though they have no truth."""
    host, task = predictor_of(repair.host), repair.host.task
    before = answers_of(host, field.pixels)
    after = answers_of(repair.predictor({}), field.pixels) if repair.restorer else before
    measured: dict[str, Any] = {"altered": 1 - score(task, before, after).agreement}
    if task.takes_labels:
        measured["confidence"] = [float(task.confidence(x.logits).mean()) for x in (before, after)]
    return measured


def _pictures(examples: Examples, change: Change | None) -> tuple[Any, Any, np.ndarray]:
    """The held-out photos before and after a change, and the degrees between the two."""
    cases = [examples.before_and_after(index, change) for index in examples.held_out]
    both = examples.stream(examples.held_out, lambda index: list(enumerate(cases[index][:2])))
    pictures = [picture for _, picture in both]
    return pictures[::2], pictures[1::2], np.array([degrees for *_, degrees in cases])


def _motions(fit: Preprocessing, upright: Any, turned: Any, degrees: np.ndarray) -> list[Motion]:
    """From the input for each upright photo to that for its turned copy."""

    def placement(picture: Any) -> Motion:
        pixels = fit.centre_crop(picture[None])
        (top, height), (left, width) = (
            np.squeeze(extents(fit, pixels), -1) / np.c_[[*fit.input_size]]
        )
        return onto(left, top, width, height)

    frame = Size(1, 1) if fit.squash or fit.letterbox is not None else fit.input_size
    return [
        placement(after) @ rotation(angle, frame, frame) @ np.linalg.inv(placement(before))
        for before, after, angle in zip(upright, turned, degrees, strict=True)
    ]


def _timed_results(
    host: Predictor,
    model: Predictor,
    pictures: Sequence[Picture],
    originals: Dataset,
    earlier: Times | None,
) -> tuple[_Results, _Results, Times | None]:
    known: dict[Predictor, dict[int, Any]] = {host: {}, model: {}}

    def keep(predictor: Predictor, place: int, row: Any) -> None:
        # A device's output that was held would split the heap's free space.
        known[predictor].setdefault(place, jax.tree.map(np.copy, row))

    spent = compare_times(host, model, pictures, originals, keep, earlier)
    return _results(host, pictures, known[host]), _results(model, pictures, known[model]), spent


def _results(
    model: Predictor, pictures: Sequence[Picture], known: dict[int, Any] | None = None
) -> _Results:
    """`known` has the rows of those pictures that have been run already, by their places."""
    known = dict(known or {})
    known.update(answers_for(model, [x for x in enumerate(pictures) if x[0] not in known]))
    rows: Any = stacked(known[place] for place in range(len(pictures)))
    answers = model.task.answer(Answers(rows["logits"], rows["embedding"]))
    return _Results(answers, rows["change"], rows["angle"])
