"""Finds out what a model's output means, so that no softmax or sigmoid is applied twice."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from rcjax.core.errors import RcjaxError
from rcjax.hosts.classes import name_outputs
from rcjax.hosts.importers.settings import Settings
from rcjax.hosts.tasks import CLASSES, EMBEDDING, LABELS, TASKS, Task

Activation = Literal["softmax", "sigmoid"]
Run = Callable[[np.ndarray], np.ndarray]  # From normalised pictures to a row of outputs for each.

_EXAGGERATION = 30


class Head(NamedTuple):
    task: Task
    classes: tuple[str, ...]
    gives_probabilities: bool


def find_activation(run: Run, inputs: np.ndarray, outputs: np.ndarray) -> Activation | None:
    """Tells from a model's outputs whether it ends in a softmax or in sigmoids.

    Small logits may lie between 0 and 1 too, but they don't stay there on exaggerated inputs.
    """
    if outputs.min() < 0 or not 0 < outputs.max() <= 1:
        return None
    if outputs.shape[1] > 1 and np.allclose(outputs.sum(axis=1), 1, atol=5e-3):
        return "softmax"
    with np.errstate(all="ignore"):
        extremes = np.stack([run(sign * _EXAGGERATION * inputs) for sign in (1, -1)])
    return None if ((extremes < 0) | (extremes > 1)).any() else "sigmoid"


def read_head(
    run: Run, inputs: np.ndarray, outputs: np.ndarray, given: Settings, probabilities: bool | None
) -> Head:
    """Completes what the user says of a model in Python, given its `outputs` for `inputs`."""
    task, names, width = TASKS.get(given.get("task", "")), given.get("classes"), outputs.shape[1]
    if task and not task.has_probabilities:
        return Head(task, () if task is EMBEDDING else name_outputs(task, width, names), False)
    activation = None if probabilities is False else find_activation(run, inputs, outputs)
    is_binary = probabilities is not None or len(names or ()) == 2
    if width == 1 and not (task or is_binary or activation):
        raise RcjaxError(
            "The model gives one number, which could be a value such as an age, or the logit of "
            "the second of two classes. Say which, with task='values' or task='classes'."
        )
    probabilities = bool(probabilities or activation)
    is_multilabel = probabilities and width > 1 and activation != "softmax"
    task = task or (LABELS if is_multilabel else CLASSES)
    return Head(task, name_outputs(task, width, names), probabilities)
