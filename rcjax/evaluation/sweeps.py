"""A model's answers along a range of one transform, and under the worst of several draws."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from rcjax.changes.change import Change
from rcjax.changes.warps import UniformWarp
from rcjax.core.progress import part
from rcjax.core.trees import joined
from rcjax.evaluation.agreement import agrees
from rcjax.evaluation.eval_set import EvalSet
from rcjax.evaluation.inputs import CLEAN, PAPER_CHANGES
from rcjax.evaluation.intervals import interval
from rcjax.evaluation.layers import InvarianceScore, sampled_units
from rcjax.evaluation.loop import Chunk, evaluate
from rcjax.evaluation.outcome import metric_name
from rcjax.hosts.host import Output
from rcjax.hosts.predictor import Predictor
from rcjax.hosts.tasks import Task

Steps = Mapping[str, Sequence[float]]  # By transform. Angles are in degrees, and shifts in sides.

_INVARIANCE_STEPS: Steps = {  # RC-CNN's.
    "angle": list(range(-45, 46, 9)),
    "shift": [step / 100 for step in range(-20, 21, 4)],
    "scale": [step / 100 for step in range(70, 151, 8)],
}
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
_TOLERANCE_IMAGES = 100  # The images that set a value's tolerance, when only one is turned.


def sweep(model: Predictor, data: EvalSet, steps: Steps = STEPS) -> dict[str, Any]:
    """Makes the "curves" and the "invariance" scores from the same passes."""
    warps = (_fixed_warp(kind, value) for kind in steps for value in steps[kind])
    changes = list(dict.fromkeys([CLEAN, *warps]))

    def columns(kind: str, values: Iterable[float]) -> list[int]:
        return [changes.index(_fixed_warp(kind, value)) for value in values]

    near = {x: columns(x, sorted({*steps[x]} & {*_INVARIANCE_STEPS[x]})) for x in steps}
    copies = {kind: [column for column in near[kind] if column] for kind in steps}
    clean = (chunk.kept for chunk in evaluate(model, data, [CLEAN], sampled_units))
    with part(1 / len(changes)):
        invariance = InvarianceScore(clean, len(data), copies)

    def chunks() -> Iterator[Chunk]:
        for chunk in evaluate(model, data, changes, sampled_units):
            invariance.add(chunk.kept)
            yield chunk

    right, curves = _hits(model.task, chunks()), {}
    for kind, values in steps.items():
        rows = right[columns(kind, values)]
        curves[kind] = {
            "values": list(values),
            metric_name(labelled=bool(data.classes)): rows.mean(axis=1).tolist(),
            "interval": [interval(row) for row in rows],
            "images": right.shape[1],
        }
    return {"curves": curves, "invariance": invariance.scores()}


def worst_case(model: Predictor, data: EvalSet, draws: int = WORST_OF) -> dict[str, Any]:
    """Counts an image as right only if the model is right under every one of its RTS draws."""
    changes = [CLEAN, *[PAPER_CHANGES["RTS"]] * draws]
    right = np.logical_and.reduce(_hits(model.task, evaluate(model, data, changes))[1:])
    score = {metric_name(labelled=bool(data.classes)): float(right.mean())}
    return {
        "worst_case": score | {"interval": interval(right), "draws": draws, "images": len(right)}
    }


def spin(model: Predictor, data: EvalSet, step: int = 1) -> dict[str, Any]:
    """Turns the first image full circle: RC-CNN's Figure 6."""
    angles = list(range(-180, 180, step))
    changes = [CLEAN, *(_fixed_warp("angle", angle) for angle in angles)]
    (chunk,) = evaluate(model, data.sample(1), changes, _embedding)
    truth, confidence = chunk.truth, {}
    if model.task.takes_labels:
        probabilities = np.array(model.task.scores(jnp.asarray(chunk.logits[0, 1:])), float)
        confidence["confidence"] = probabilities[:, truth[0]].round(4).tolist()
    else:
        truth = joined(x.truth for x in evaluate(model, data.sample(_TOLERANCE_IMAGES), [CLEAN]))
    right = [agrees(model.task, truth, np.r_[[x], truth[1:]])[0] for x in chunk.answers[0, 1:]]
    embeddings = chunk.kept[0, 1:].astype(float)
    left, singular, _ = np.linalg.svd(embeddings - embeddings.mean(axis=0), full_matrices=False)
    # In units of the embedding's length, so that models can share a colour scale.
    length = np.linalg.norm(embeddings, axis=1).mean() + 1e-12
    return {
        "spin": {
            "image": data.name(int(chunk.example[0])),
            "expected": model.task.describe(truth[0], model.classes),
            "angles": angles,
            "components": ((left * singular)[:, :20].T / length).round(4).tolist(),
            **confidence,
            "right": list(map(bool, right)),
        }
    }


def _fixed_warp(kind: str, value: float) -> Change:
    """One step of a transform. A shift is along the diagonal."""
    value = math.radians(value % 360) if kind == "angle" else value
    return UniformWarp(kind, description=kind, **{kind: (value, value)})


def _hits(task: Task, chunks: Iterable[Chunk]) -> Bool[np.ndarray, "changes images"]:
    truth, answers = joined((chunk.truth, chunk.answers) for chunk in chunks)
    return np.array([agrees(task, truth, column) for column in answers.swapaxes(0, 1)])


def _embedding(output: Output) -> Array:
    return output.embedding
