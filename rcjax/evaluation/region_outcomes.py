"""A detector's or a segmenter's answers under a change, with the truth moved as the picture is."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from rcjax.changes.change import Change
from rcjax.core.motion import Motion, from_centred
from rcjax.core.progress import progress_bar
from rcjax.core.sizes import Size
from rcjax.core.trees import stacked
from rcjax.data.batching import in_lists
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.regions import Boxes
from rcjax.data.streaming import readable
from rcjax.evaluation import intervals
from rcjax.evaluation.eval_set import EvalSet, NothingReadableError
from rcjax.evaluation.inputs import Input, draw_key, is_warp, read_inputs, warp_inputs
from rcjax.evaluation.outcome import Outcome
from rcjax.evaluation.region_metrics import Replicates, mean_ap, mean_iou
from rcjax.hosts.predictor import Keep, Predictor, outputs_for
from rcjax.hosts.spatial.task import SpatialTask, matches
from rcjax.models.finite import check_outputs

_LEAST_DROP = 0.1  # In an image's match, for it to be shown as a failure.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RegionOutcome(Outcome):
    """Its `truth` and `clean` lie on the clean photo, and its `answer` on the changed picture.

    Its `extras` are the "motion" from the one to the other, and whether a change was "found".
    """

    classes: int = dataclasses.field(metadata={"static": True})

    @functools.cached_property
    def wanted(self) -> list[Any]:
        """The truth on the changed picture."""
        pairs = zip(self.truth, self.extras["motion"], strict=True)
        return [truth.confident().moved(motion) for truth, motion in pairs]

    @functools.cached_property
    def right(self) -> np.ndarray:
        """How well each answer matches, from 0 to 1."""
        return matches(self.wanted, self.answer)

    @functools.cached_property
    def right_when_clean(self) -> np.ndarray:
        return matches([x.confident() for x in self.truth], self.clean)

    def change_from_clean(self, level: float = 0.95) -> dict[str, Any]:
        return intervals.jackknife_difference(self._clean_score, self._scores[self.metric], level)

    def gain_over(self, other: Any) -> dict[str, Any]:
        return intervals.jackknife_difference(
            other._scores[other.metric], self._scores[self.metric]
        )

    def scores(self) -> dict[str, Any]:
        scores: dict[str, Any] = {name: float(x[0]) for name, x in self._scores.items()}
        scores["interval"] = intervals.jackknife_interval(self._scores[self.metric])
        return scores | {"from_clean": self.from_clean, "images": len(self.example)}

    @functools.cached_property
    def _scores(self) -> dict[str, Replicates]:
        return self._measured(self.wanted, self.answer)

    @functools.cached_property
    def _clean_score(self) -> Replicates:
        return self._measured([x.confident().moved(np.eye(3)) for x in self.truth], self.clean)[
            self.metric
        ]

    def _measured(self, truth: Sequence[Any], found: Any) -> dict[str, Replicates]:
        if not isinstance(truth[0], Boxes):
            return {self.metric: mean_iou(truth, found, self.classes)}
        every, at_half = mean_ap(truth, found)
        return {self.metric: every, "map50": at_half} if self.labelled else {self.metric: at_half}


def region_outcomes(
    model: Predictor, data: EvalSet, changes: Sequence[Change]
) -> dict[Change, Outcome]:
    """The first of the `changes` must be none."""
    task, fit, places = model.task, model.preprocessing, data.labels_for(model)
    assert isinstance(task, SpatialTask)

    def read(index: int) -> list[tuple[tuple[Any, ...], Input]]:
        inputs, _ = read_inputs(data, index, changes, fit, whole=True)
        truth, size = None, Size(*inputs[0].photo_size)
        if data.annotations:
            truth = data.annotations.labels[data.name(index)](size).relabelled(places)
        return [((truth, each), each) for each in inputs]

    images = readable(data.indices.tolist(), read, data.skipped)
    inputs = itertools.chain.from_iterable(each for _, each in images)
    results = outputs_for(model, inputs, warp_inputs, _kept(task))
    bar = progress_bar(
        results, "Measuring", len(data) * len(changes), unit="image", leave=False, delay=1
    )
    rows = collections.defaultdict[Change, list[Any]](list)
    for image in in_lists(bar, len(changes)):
        clean = None
        for change, ((truth, given), (prediction, score, found)) in zip(
            changes, image, strict=True
        ):
            check_outputs(score, model.variables)
            motion, from_input = _frames(change, given, fit)
            answer = task.regions(prediction).moved(from_input)
            clean = answer if clean is None else clean
            extras = {"motion": motion, "found": bool(found)}
            rows[change].append(
                (given.example, clean if truth is None else truth, clean, answer, extras)
            )
    if not rows:
        raise NothingReadableError
    fixed: Any = bool(data.annotations), task, len(model.classes)
    return {change: RegionOutcome(*stacked(each), *fixed) for change, each in rows.items()}


def _frames(change: Change, given: Input, fit: Preprocessing) -> tuple[Motion, Motion]:
    """How places get to the changed picture: from the clean photo, and from the model's input.

    Under a warp, which acts on the input, that picture is the input itself.
    """
    placement = fit.placement(Size(*given.photo_size))
    if not is_warp(change):
        return given.motion, np.linalg.inv(placement)
    affine = change.affine(draw_key(given.draw, given.example), fit.fitted_size)
    warp = from_centred(np.asarray(affine.matrix), fit.input_size, fit.input_size)
    return warp @ placement, np.eye(3)


@functools.cache  # The same function each time, so that it is compiled once.
def _kept(task: SpatialTask) -> Keep:
    return lambda x: (x.predictions(task), task.margin(x.logits), x.findings.change)


def worst_images(
    model: Predictor, data: EvalSet, changes: Mapping[str, Change], own: Any, rival: Any, count: int
) -> list[dict[str, Any]]:
    """As `outcomes.failures`, from the worst. Each change gets its share of the places."""
    before = {name: rival[name].right if rival else x.right_when_clean for name, x in own.items()}
    # Clean images come last, and only if nearly all is wrong in them, as it is with wrong labels.
    expected = before if rival else before | {"none": 2 * _LEAST_DROP}
    drops = [
        (drop, name, row)
        for name, x in own.items()
        for row, drop in enumerate(expected[name] - x.right)
    ]
    chosen, shown = dict[int, dict[str, Any]](), collections.Counter[str]()
    most = count if len(own) <= 2 else max(2, count // (len(own) - 1))
    for drop, name, row in sorted(drops, key=lambda x: -x[0]):
        index = int(own[name].example[row])
        if drop > _LEAST_DROP and index not in chosen and shown[name] < most:
            shown[name] += 1
            chosen[index] = {
                "index": index,
                "image": data.for_change(changes[name]).name(index),
                "distortion": name,
                "expected": model.task.describe(own[name].wanted[row], model.classes),
                "answer": model.task.describe(own[name].answer[row], model.classes),
                "match": [float(before[name][row]), float(own[name].right[row])],
            }
    return [*chosen.values()][:count]
