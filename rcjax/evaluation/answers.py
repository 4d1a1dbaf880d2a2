"""A model's answers, as its task has them.

A classifier's answer is kept as the index of its class, as a label is. Any other is its logits.
"""

import numpy as np
from jaxtyping import Bool

from rcjax.hosts.predictor import Predictor
from rcjax.hosts.tasks import CLASSES, LABELS, Answers, Task

_CONSTANT = 1e-3  # Of a value, within which it has hardly moved.
_MOST_NAMED = 8


def takes_labels(model: Predictor) -> bool:
    """A data set's one class for each picture is no truth for any other task."""
    return model.task is CLASSES and bool(model.classes)


def answers_of(task: Task, logits: np.ndarray) -> np.ndarray:
    return logits.argmax(axis=-1) if task is CLASSES else logits


def agree(task: Task, wanted: np.ndarray, found: np.ndarray) -> Bool[np.ndarray, "images"]:
    """`wanted` must be for all the images, as their spread sets a value's tolerance."""
    if task is CLASSES:
        return wanted == found
    return np.asarray(task.agrees(*(Answers(x, x[:, :0]) for x in (wanted, found))))  # type: ignore[arg-type]


def scores_of(task: Task, logits: np.ndarray) -> np.ndarray:
    return np.asarray(task.scores(logits))  # type: ignore[arg-type]


def commonest(answers: np.ndarray) -> np.ndarray:
    """The answer that more than half of the images have, if there is one."""
    return np.sort(answers, axis=0)[len(answers) // 2]


def are_equal(task: Task, answers: np.ndarray, one: np.ndarray) -> Bool[np.ndarray, "images"]:
    """Unlike `agree`, it has no spread to go by, so values must be all but identical."""
    if task is CLASSES or task is LABELS:
        return agree(task, np.broadcast_to(one, answers.shape), answers)
    return np.isclose(answers, one, rtol=_CONSTANT).all(axis=1)


def as_text(model: Predictor, answer: np.ndarray) -> str:
    """A class, the labels that pass with their scores, or the values."""
    if model.task is CLASSES:
        return model.classes[answer]
    scores = scores_of(model.task, answer[None])[0]
    named = [
        f"{name.split(',')[0]}: {score:.{2 if model.task is LABELS else 5}g}"
        for name, score, logit in zip(model.classes, scores, answer, strict=True)
        if logit > 0 or model.task is not LABELS
    ]
    return "; ".join(named[:_MOST_NAMED] + ["…"] * (len(named) > _MOST_NAMED)) or "no label"
