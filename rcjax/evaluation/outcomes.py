"""A model's answer on each example under named distortions, and the measures made of those."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.changes.change import Change
from rcjax.changes.turns import is_quarter_turn, is_tilt
from rcjax.core.geometry import turn
from rcjax.core.trees import joined
from rcjax.evaluation.correlations import channel_correlation, correlation
from rcjax.evaluation.distortions import named
from rcjax.evaluation.examples import Examples
from rcjax.evaluation.intervals import difference, interval
from rcjax.evaluation.looks import layers_of, looks
from rcjax.hosts.host import Output
from rcjax.hosts.predictor import Predictor


class Outcome(NamedTuple):
    """One distortion's results, with a row for each example.

    Attributes:
      example: its index in the data.
      truth: its label or, without labels, the model's `clean` answer.
      top5: whether that is among the five best answers.
      correlations: of the last feature map with the clean image's, whole and pooled. A warp has
        no exact dual transform, and so has none.
    """

    example: np.ndarray
    truth: np.ndarray
    clean: np.ndarray
    answer: np.ndarray
    top5: np.ndarray
    correlations: dict[str, np.ndarray]

    @property
    def right(self) -> np.ndarray:
        return self.answer == self.truth

    @property
    def was_right(self) -> np.ndarray:
        return self.clean == self.truth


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
        answers = seen.logits.argmax(axis=-1)
        best = np.argsort(-seen.logits, axis=-1, stable=True)[..., :5]
        top5 = (best == seen.truth[:, None, None]).any(axis=-1)
        for i, change in enumerate(changes):
            related = {}
            lead = (*change.parts, change)[0]  # A sum has its turn first.
            has_dual = i == 0 or (lead.acts_on_photo and not is_tilt(lead))
            if seen.kept is not None and has_dual:
                quarters = lead.strength // 90 if is_quarter_turn(lead) else 0
                turned_back = np.rot90(seen.kept[:, i], -quarters, axes=(1, 2))
                related = jax.device_get(_correlations(turned_back, seen.kept[:, 0]))
            columns = answers[:, 0], answers[:, i], top5[:, i], related
            parts[i].append(Outcome(seen.example, seen.truth, *columns))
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


def scores(by_name: Outcomes, *, labelled: bool) -> dict[str, dict[str, Any]]:
    """As [measure][distortion]. Without labels there is no accuracy, only agreement."""
    results: dict[str, dict[str, Any]] = {}
    for name, outcome in by_name.items():
        means = {"top1": outcome.right, "top5": outcome.top5}
        means = means if labelled else {"agreement": outcome.right}
        means |= {"flip_rate": outcome.answer != outcome.clean, **outcome.correlations}
        row = {measure: float(values.mean(dtype=float)) for measure, values in means.items()} | {
            "interval": interval(outcome.right),
            "from_clean": difference(outcome.was_right, outcome.right),
            "images": len(outcome.example),
        }
        for measure, value in row.items():
            results.setdefault(measure, {})[name] = value
    return results


def differences(first: Outcomes, second: Outcomes) -> dict[str, dict[str, Any]]:
    """The second model's score less the first's, under each distortion."""
    return {name: difference(first[name].right, second[name].right) for name in first}


def failures(
    model: Predictor, examples: Examples, own: Outcomes, rival: Outcomes | None, count: int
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
                "image": examples.name(index),
                "distortion": name,
                "expected": model.classes[own[name].truth[row]],
                "answer": model.classes[own[name].answer[row]],
            }
    return list(chosen.values())
