"""What the output of a model in Python means, from what its user says and how it behaves."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rcjax.core.errors import RcjaxError, choose
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.probes import probe_pictures
from rcjax.hosts.classes import name_outputs
from rcjax.hosts.importers.activations import activation_of
from rcjax.hosts.tasks import CLASSES, EMBEDDING, LABELS, TASKS, VALUES, Task

_PROBES = 3


class Said(NamedTuple):
    """The arguments of `from_flax` and `from_function` that describe the output."""

    task: Task | None
    classes: Sequence[str] | None
    probabilities: bool | None

    @classmethod
    def of(
        cls, task: str | None, classes: Sequence[str] | None, probabilities: bool | None
    ) -> "Said":
        if isinstance(classes, str):
            raise RcjaxError('Give the classes as a list of names, such as ["cat", "dog"].')
        known = None if task is None else choose(TASKS, task, "task")
        if classes is not None and not len(classes):
            known, classes = known or EMBEDDING, None
        if known is EMBEDDING and classes is not None:
            raise RcjaxError("An embedding has no classes. Leave out `classes`, or `task`.")
        return cls(known, classes, probabilities)


class Head(NamedTuple):
    task: Task
    classes: tuple[str, ...]
    gives_probabilities: bool


def probe_inputs(fit: Preprocessing) -> np.ndarray:
    return np.array(fit.normalise(probe_pictures(_PROBES, fit.crop, fit.channels)))


def read_head(
    run: Callable[[np.ndarray], np.ndarray], inputs: np.ndarray, outputs: np.ndarray, said: Said
) -> Head:
    """`outputs` are what `run` gave for the `inputs`."""
    task, names, probabilities = said
    width = outputs.shape[1]
    if task is EMBEDDING:
        return Head(task, (), False)
    if task is VALUES:
        return Head(task, name_outputs(task, width, names), False)
    is_binary = (
        task is CLASSES or probabilities is not None or (names is not None and len(names) == 2)
    )
    activation = None if probabilities is False else activation_of(run, inputs, outputs)
    if width == 1 and not (task or is_binary or activation):
        raise RcjaxError(
            "The model gives one number, which could be a value such as an age, or the logit of "
            "the second of two classes. Say which, with task='values' or task='classes'."
        )
    probabilities = bool(probabilities or activation)
    is_multilabel = probabilities and width > 1 and activation != "softmax"
    task = task or (LABELS if is_multilabel else CLASSES)
    return Head(task, name_outputs(task, width, names), probabilities)
