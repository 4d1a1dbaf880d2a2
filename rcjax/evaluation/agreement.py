"""Compares a model's answers, as its task defines them.

Audits and repairs both get their figures from here. An answer is what `Task.answer` keeps of an
output: a classifier's best class, an embedding, boxes, a mask, or else all the logits.
"""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from rcjax.hosts.spatial.task import AGREES, SpatialTask, matches
from rcjax.hosts.tasks import EMBEDDING, RAW, Answers, Task


def agrees(task: Task, wanted: Any, found: Any) -> Bool[np.ndarray, "images"]:
    """Whether each answer is the wanted one. A classifier's `wanted` may be labels.

    Give the answers for all the images at once, because a value's tolerance and an embedding's
    nearest neighbour depend on the whole of `wanted`.

    >>> from rcjax.hosts.tasks import CLASSES
    >>> agrees(CLASSES, np.array([3, 1]), np.array([3, 2])).tolist()
    [True, False]
    """
    if task.takes_labels:
        return np.asarray(wanted == found)
    if isinstance(task, SpatialTask):
        return matches(wanted, found) >= AGREES
    return np.asarray(task.agrees(Answers(wanted, wanted), Answers(found, found)))


def mean_changes(task: Task, wanted: Any, found: Any) -> Float[np.ndarray, "outputs"] | None:
    """The mean absolute change of each output's score, or None if the answers have no scores."""
    if task.takes_labels or task is EMBEDDING or isinstance(task, SpatialTask):
        return None
    changes = abs(np.asarray(task.scores(found) - task.scores(wanted))).mean(axis=0, dtype=float)
    return changes.mean(keepdims=True) if task is RAW else changes
