"""A model's answer on each example under named distortions, and the measures made of those."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.changes.change import Change
from rcjax.changes.turns import is_quarter_turn, is_tilt
from rcjax.core.geometry import turn
from rcjax.core.trees import joined
from rcjax.evaluation.answers import agree, as_text, scores_of
from rcjax.evaluation.correlations import channel_correlation, correlation
from rcjax.evaluation.distortions import named
from rcjax.evaluation.examples import Examples
from rcjax.evaluation.intervals import difference, interval
from rcjax.evaluation.looks import layers_of, looks
from rcjax.hosts.host import Output
from rcjax.hosts.predictor import Predictor
from rcjax.hosts.tasks import CLASSES, Task


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Outcome:
    """One distortion's results, with a row for each example.

    Attributes:
      example: its index in the data.
      truth: its label or, without labels, the model's `clean` answer.
      top5: whether a label is among the five best answers.
      correlations: of the last feature map with the clean image's, whole and pooled. A warp has
        no exact dual transform, and so has none.
    """

    example: np.ndarray
    truth: np.ndarray
    clean: np.ndarray
    answer: np.ndarray
    top5: np.ndarray
    correlations: dict[str, np.ndarray]
    labelled: bool = dataclasses.field(default=False, metadata={"static": True})
    task: Task = dataclasses.field(default=CLASSES, metadata={"static": True})

    @property
    def score(self) -> str:
        """What the share that is `right` is called."""
        return "top1" if self.labelled else "agreement"

    @functools.cached_property
    def right(self) -> np.ndarray:
        return agree(self.task, self.truth, self.answer)

    @functools.cached_property
    def was_right(self) -> np.ndarray:
        return agree(self.task, self.truth, self.clean)


Outcomes = Mapping[str, Outcome]


def outcomes(model: Predictor, examples: Examples, names: Iterable[str]) -> dict[str, Outcome]:
    distortions = named(names)
    found = outcomes_under(model, examples, list(distortions.values()))
    return dict(zip(distortions, found, strict=True))


def outcomes_under(
    model: Predictor, examples: Examples, changes: Sequence[Change]
) -> list[Outcome]:
    """The first change must be none."""
    parts: list[list[Outcome]] = [[] for _ in changes]
    for seen in looks(model, examples, changes, _last_map):
        top5 = np.zeros(seen.logits.shape[:2], bool)
        if examples.classes:
            best = np.argsort(-seen.logits, axis=-1, stable=True)[..., :5]
            top5 = (best == seen.truth[:, None, None]).any(axis=-1)
        for i, change in enumerate(changes):
            related = {}
            lead = (*change.parts, change)[0]  # A sum has its turn first.
            has_dual = i == 0 or (lead.acts_on_photo and not is_tilt(lead) and not examples.after)
            if seen.kept is not None and has_dual:
                quarters = lead.strength // 90 if is_quarter_turn(lead) else 0
                turned_back = np.rot90(seen.kept[:, i], -quarters, axes=(1, 2))
                related = jax.device_get(_correlations(turned_back, seen.kept[:, 0]))
            columns = seen.truth, seen.answers[:, 0], seen.answers[:, i], top5[:, i], related
            parts[i].append(Outcome(seen.example, *columns, bool(examples.classes), model.task))
    return list(map(joined, parts))


def _last_map(output: Output) -> Array | None:
    """As it lies on the input. A model with lenses may have turned it."""
    maps = [x for x in layers_of(output).values() if x.ndim == 4]
    if not maps or output.findings.turn is None:
        return maps[-1] if maps else None
    turned = jnp.stack([turn(maps[-1], quarters) for quarters in range(4)])
    return turned[output.findings.turn, jnp.arange(len(maps[-1]))]


@jax.jit
def _correlations(a: Array, b: Array) -> dict[str, Array]:
    return {"correlation": correlation(a, b), "channel_correlation": channel_correlation(a, b)}


def scores(by_name: Outcomes) -> dict[str, dict[str, Any]]:
    """As [measure][distortion]. Without labels there is no accuracy, only agreement."""
    results: dict[str, dict[str, Any]] = {}
    for name, outcome in by_name.items():
        means = {outcome.score: outcome.right} | (
            {"top5": outcome.top5} if outcome.labelled else {}
        )
        means |= {
            "flip_rate": ~agree(outcome.task, outcome.clean, outcome.answer),
            **outcome.correlations,
        }
        row = {measure: float(values.mean(dtype=float)) for measure, values in means.items()} | {
            "interval": interval(outcome.right),
            "from_clean": difference(outcome.was_right, outcome.right),
            "images": len(outcome.example),
        }
        if outcome.task is not CLASSES:
            before, after = (scores_of(outcome.task, x) for x in (outcome.clean, outcome.answer))
            moved = abs(after - before).mean(axis=0, dtype=float)
            row |= {"mean_change": float(moved.mean()), "mean_changes": moved.tolist()}
        for measure, value in row.items():
            results.setdefault(measure, {})[name] = value
    return results


def differences(first: Outcomes, second: Outcomes) -> dict[str, dict[str, Any]]:
    """The second model's score less the first's, under each distortion."""
    return {name: difference(first[name].right, second[name].right) for name in first}


def failures(
    model: Predictor,
    examples: Examples,
    changes: Mapping[str, Change],
    own: Outcomes,
    rival: Outcomes | None,
    count: int,
) -> list[dict[str, Any]]:
    """Different examples that a model gets wrong, taken from each distortion in turn.

    They are those that the `rival` gets right or, without one, those that the distortion spoils.
    """

    def cases(name: str) -> list[tuple[str, int]]:
        spoiled = own[name].was_right | (name == "none")
        wanted = ~own[name].right & (rival[name].right if rival else spoiled)
        return [(name, row) for row in np.flatnonzero(wanted).tolist()]

    chosen: dict[int, dict[str, Any]] = {}
    queues = sorted(map(cases, own), key=len, reverse=True)
    for queue in itertools.islice(itertools.cycle(map(iter, queues)), count * len(queues)):
        fresh = (case for case in queue if own[case[0]].example[case[1]] not in chosen)
        if len(chosen) < count and (case := next(fresh, None)):
            name, row = case
            index = int(own[name].example[row])
            chosen[index] = {
                "index": index,
                "image": examples.under(changes[name]).name(index),
                "distortion": name,
                "expected": as_text(model, own[name].truth[row]),
                "answer": as_text(model, own[name].answer[row]),
            }
    return list(chosen.values())
