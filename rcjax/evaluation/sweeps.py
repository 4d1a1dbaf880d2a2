"""A model's answers along a range of one transform, and under the worst of several."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from rcjax.changes.change import Change
from rcjax.changes.warps import UniformWarp
from rcjax.core.trees import joined
from rcjax.evaluation.answers import agree, as_text
from rcjax.evaluation.distortions import DISTORTIONS
from rcjax.evaluation.examples import Examples
from rcjax.evaluation.intervals import interval
from rcjax.evaluation.invariance import Firing, sampled_units
from rcjax.evaluation.looks import looks
from rcjax.hosts.host import Output
from rcjax.hosts.predictor import Predictor
from rcjax.hosts.tasks import CLASSES, Task

Steps = Mapping[str, Sequence[float]]

# RC-CNN's steps for its invariance score. Angles are in degrees, and shifts in sides.
_INVARIANCE_STEPS: Steps = {
    "angle": list(range(-45, 46, 9)),
    "shift": [step / 100 for step in range(-20, 21, 4)],
    "scale": [step / 100 for step in range(70, 151, 8)],
}
_UNCHANGED = {"angle": 0, "shift": 0, "scale": 1}
STEPS: Steps = {
    "angle": sorted({*_INVARIANCE_STEPS["angle"], *range(-180, -59, 30), *range(60, 181, 30)}),
    "shift": _INVARIANCE_STEPS["shift"],
    "scale": sorted({0.5, 1, *_INVARIANCE_STEPS["scale"]}),
}
COARSE_STEPS: Steps = {
    "angle": [-180, -135, -90, -45, -18, 0, 18, 45, 90, 135, 180],
    "shift": [-0.2, -0.08, 0, 0.08, 0.2],
    "scale": [0.5, 0.7, 0.86, 1, 1.18, 1.5],
}
WORST_OF = 10
_FOR_SPREAD = 100  # The images that set a value's tolerance, when only one is turned.


def fixed(kind: str, value: float) -> Change:
    """A shift is along the diagonal."""
    value = math.radians(value % 360) if kind == "angle" else value
    return UniformWarp(kind, **{kind: (value, value)})


def sweep_distortions(steps: Steps) -> list[Change]:
    """Each once, the clean image first."""
    swept = (fixed(kind, value) for kind in steps for value in steps[kind])
    return list(dict.fromkeys([DISTORTIONS["none"], *swept]))


def sweep(model: Predictor, examples: Examples, steps: Steps = STEPS) -> dict[str, Any]:
    """The "curves" and the "invariance" scores, which are made from the same passes."""
    distortions = sweep_distortions(steps)

    def columns(kind: str, values: Sequence[float]) -> list[int]:
        return [distortions.index(fixed(kind, value)) for value in values]

    near = {
        kind: columns(kind, sorted({*values} & {*_INVARIANCE_STEPS[kind]} - {_UNCHANGED[kind]}))
        for kind, values in steps.items()
    }
    clean = looks(model, examples, distortions[:1], sampled_units)
    firing, parts = Firing((seen.kept for seen in clean), len(examples), near), []
    for seen in looks(model, examples, distortions, sampled_units):
        firing.add(seen.kept)
        parts.append((seen.truth, seen.answers))
    truth, answers = joined(parts)
    right = np.array([agree(model.task, truth, each) for each in answers.swapaxes(0, 1)])
    curves = {
        kind: {
            "values": list(values),
            "top1" if examples.classes else "agreement": right[columns(kind, values)]
            .mean(1)
            .tolist(),
            "interval": [interval(row) for row in right[columns(kind, values)]],
            "images": right.shape[1],
        }
        for kind, values in steps.items()
    }
    return {"curves": curves, "invariance": firing.scores()}


def worst_case(model: Predictor, examples: Examples, draws: int = WORST_OF) -> dict[str, Any]:
    """An example counts only if the model is right under every one of its RTS draws.

    So the draws are made in growing rounds, and one that has failed is left out of the later ones.
    """
    indices, truth = _truths(model, examples)
    right, done = np.ones(len(truth), bool), 0
    while right.any() and done < draws:
        round_ = [DISTORTIONS["RTS"]] * min(1 + done // 2, draws - done)
        for seen in looks(model, examples.only(indices[right]), round_, first_draw=done):
            rows = np.isin(indices, seen.example)
            right[rows] = _agree_in(rows, model.task, truth, seen.answers).all(axis=0)
        done += len(round_)
    score = {"top1" if examples.classes else "agreement": float(right.mean())}
    return {
        "worst_case": score | {"interval": interval(right), "draws": draws, "images": len(right)}
    }


def spin(model: Predictor, examples: Examples, step: int = 1) -> dict[str, Any]:
    """RC-CNN's Figure 6, for the first example."""
    angles = list(range(-180, 180, step))
    distortions = [DISTORTIONS["none"], *(fixed("angle", angle) for angle in angles)]
    (seen,) = looks(model, examples.at_most(1), distortions, _embedding)
    logits, embeddings, truth = seen.logits[0, 1:], seen.kept[0, 1:].astype(float), seen.truth
    confidence = {}
    if model.task is CLASSES:
        confidence["confidence"] = softmax(logits.astype(float), 1)[:, truth[0]].round(4).tolist()
    else:
        truth = _truths(model, examples.at_most(_FOR_SPREAD))[1]
    right = _agree_in(np.arange(len(truth)) == 0, model.task, truth, seen.answers[:, 1:])
    left, singular, _ = np.linalg.svd(embeddings - embeddings.mean(axis=0), full_matrices=False)
    # In units of the embedding's length, so that models can share a colour scale.
    length = np.linalg.norm(embeddings, axis=1).mean() + 1e-12
    return {
        "spin": {
            "image": examples.name(int(seen.example[0])),
            "expected": as_text(model, truth[0]),
            "angles": angles,
            "components": ((left * singular)[:, :20].T / length).round(4).tolist(),
            **confidence,
            "right": right[:, 0].tolist(),
        }
    }


def _truths(model: Predictor, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The readable examples, and the truth of each."""
    return joined(seen[:2] for seen in looks(model, examples, [DISTORTIONS["none"]]))


def _agree_in(rows: np.ndarray, task: Task, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """For `answers` to only some rows of the truth. The result is [distortions, those rows]."""
    found, right = truth.copy(), []
    for each in answers.swapaxes(0, 1):
        found[rows] = each
        right.append(agree(task, truth, found)[rows])
    return np.array(right)


def _embedding(output: Output) -> Any:
    return output.embedding
