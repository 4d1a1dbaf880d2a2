"""Finds a model's outcomes under several changes, and compares them."""

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.changes.change import Change
from rcjax.changes.turns import is_quarter_turn, is_tilt
from rcjax.core.geometry import turn
from rcjax.core.trees import joined
from rcjax.evaluation.correlations import channel_correlation, correlation
from rcjax.evaluation.eval_set import EvalSet
from rcjax.evaluation.inputs import CLEAN
from rcjax.evaluation.loop import Chunk, evaluate, layers_of
from rcjax.evaluation.outcome import Outcome, Outcomes
from rcjax.evaluation.region_outcomes import region_outcomes
from rcjax.hosts.host import Output
from rcjax.hosts.predictor import Predictor
from rcjax.hosts.spatial.task import SpatialTask


def outcomes_of(
    model: Predictor, data: EvalSet, changes: Iterable[Change]
) -> dict[Change, Outcome]:
    """Evaluates a model on the clean images, and under each distinct change."""
    distinct, parts = list(dict.fromkeys([CLEAN, *changes])), collections.defaultdict(list)
    if isinstance(model.task, SpatialTask):
        return region_outcomes(model, data, distinct)
    for chunk in evaluate(model, data, distinct, _last_map):
        for column, change in enumerate(distinct):
            extras = _top5(chunk, column) if data.classes else {}
            extras |= _correlations(chunk, column, change) if not data.partners else {}
            arrays = chunk.example, chunk.truth, chunk.answers[:, 0], chunk.answers[:, column]
            parts[change].append(Outcome(*arrays, extras, bool(data.classes), model.task))
    return {change: joined(each) for change, each in parts.items()}


def _top5(chunk: Chunk, column: int) -> dict[str, np.ndarray]:
    best = np.argsort(-chunk.logits[:, column], stable=True)[:, :5]
    return {"top5": (best == chunk.truth[:, None]).any(axis=1)}


def _correlations(chunk: Chunk, column: int, change: Change) -> dict[str, np.ndarray]:
    """Correlates the last feature map with the clean image's, if the two can be aligned."""
    first = (*change.parts, change)[0]  # A sum has its turn first.
    if chunk.kept is None or is_tilt(first) or not (first.acts_on_photo or change == CLEAN):
        return {}
    quarters = first.strength // 90 if is_quarter_turn(first) else 0
    aligned = np.rot90(chunk.kept[:, column], -quarters, axes=(1, 2))
    if aligned.shape != chunk.kept[:, 0].shape:  # A quarter turn of an oblong input.
        return {}
    return jax.device_get(_correlate(aligned, chunk.kept[:, 0]))


@jax.jit
def _correlate(a: Array, b: Array) -> dict[str, Array]:
    return {"correlation": correlation(a, b), "channel_correlation": channel_correlation(a, b)}


def _last_map(output: Output) -> Array | None:
    """The last feature map as it lies on the input, even if a repair has turned it upright."""
    maps = [x for x in layers_of(output).values() if x.ndim == 4]
    if not maps or output.findings.turn is None:
        return maps[-1] if maps else None
    if maps[-1].shape[1] != maps[-1].shape[2]:
        return None
    turned = jnp.stack([turn(maps[-1], quarters) for quarters in range(4)])
    return turned[output.findings.turn, jnp.arange(len(maps[-1]))]


def scores(outcomes: Mapping[Any, Outcome]) -> dict[str, dict[Any, Any]]:
    """Every outcome's scores, as [measure][change]."""
    table: dict[str, dict[Any, Any]] = {}
    for name, outcome in outcomes.items():
        for measure, value in outcome.scores().items():
            table.setdefault(measure, {})[name] = value
    return table


def differences(first: Outcomes, second: Outcomes) -> dict[str, dict[str, Any]]:
    """The second model's score less the first's, under each change."""
    return {name: second[name].gain_over(first[name]) for name in first}


def failures(
    model: Predictor,
    data: EvalSet,
    changes: Mapping[str, Change],
    own: Outcomes,
    rival: Outcomes | None,
    count: int,
) -> list[dict[str, Any]]:
    """Picks different images that a model gets wrong, from each change in turn.

    They are those that the `rival` gets right or, without one, those that the change makes wrong.
    """

    def wrong_rows(name: str) -> np.ndarray:
        expected = rival[name].right if rival else own[name].right_when_clean | (name == "none")
        return np.flatnonzero(expected & ~own[name].right)

    def cases(name: str) -> Iterator[dict[str, Any]]:
        for row in wrong_rows(name):
            if (index := int(own[name].example[row])) not in chosen:
                yield {
                    "index": index,
                    "image": data.for_change(changes[name]).name(index),
                    "distortion": name,
                    "expected": model.task.describe(own[name].truth[row], model.classes),
                    "answer": model.task.describe(own[name].answer[row], model.classes),
                }

    chosen: dict[int, dict[str, Any]] = {}
    queues = [cases(name) for name in sorted(own, key=lambda name: -len(wrong_rows(name)))]
    while queues and len(chosen) < count:
        if case := next(queue := queues.pop(0), None):
            chosen[case["index"]] = case
            queues.append(queue)
    return list(chosen.values())
