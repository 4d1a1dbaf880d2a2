"""A model's answer on each image under one change, and the scores that are made from those."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rcjax.evaluation.agreement import agrees, mean_changes
from rcjax.evaluation.intervals import difference, interval
from rcjax.hosts.tasks import Task

# The scores against labels, by their names in results, and in words.
METRICS = {"top1": "Top-1 accuracy", "map": "mAP", "miou": "Mean IoU"}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Outcome:
    """A model's results under one change, with a row for each image.

    Attributes:
      example: the image's index in the data.
      truth: its label or, without labels, the `clean` answer.
      clean, answer: the model's answers on the clean image and on the changed one.
      extras: further figures for each image, such as "top5", whose means are reported.
    """

    example: np.ndarray
    truth: np.ndarray
    clean: np.ndarray
    answer: np.ndarray
    extras: dict[str, np.ndarray]
    labelled: bool = dataclasses.field(metadata={"static": True})
    task: Task = dataclasses.field(metadata={"static": True})

    @property
    def metric(self) -> str:
        return self.task.metric if self.labelled else "agreement"

    @functools.cached_property
    def right(self) -> np.ndarray:
        return agrees(self.task, self.truth, self.answer)

    @functools.cached_property
    def right_when_clean(self) -> np.ndarray:
        return agrees(self.task, self.truth, self.clean)

    @functools.cached_property
    def from_clean(self) -> dict[str, Any]:
        return self.change_from_clean()

    def change_from_clean(self, level: float = 0.95) -> dict[str, Any]:
        return difference(self.right_when_clean, self.right, level)

    def gain_over(self, other: "Outcome") -> dict[str, Any]:
        """Its score less another's, on the same images."""
        return difference(other.right, self.right)

    def held_to(self, truth: np.ndarray, *, labelled: bool = False) -> "Outcome":
        """The same answers, against another truth."""
        if truth is self.truth:
            return self
        return dataclasses.replace(self, truth=truth, labelled=labelled)

    def scores(self) -> dict[str, Any]:
        flipped = ~agrees(self.task, self.clean, self.answer)
        columns = {self.metric: self.right, "flip_rate": flipped, **self.extras}
        scores: dict[str, Any] = {key: float(x.mean(dtype=float)) for key, x in columns.items()}
        scores |= {"interval": interval(self.right), "from_clean": self.from_clean}
        if (moved := mean_changes(self.task, self.clean, self.answer)) is not None:
            scores |= {"mean_change": float(moved.mean()), "mean_changes": moved.tolist()}
        return scores | {"images": len(self.example)}


Outcomes = Mapping[str, Outcome]  # By the name of the change.


def metric_name(*, labelled: bool) -> str:
    """What results call the share of answers that are right."""
    return "top1" if labelled else "agreement"
