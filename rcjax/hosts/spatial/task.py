"""What the tasks of detectors and segmenters share."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.core.geometry import Affine
from rcjax.core.sizes import Size
from rcjax.data.regions import Regions
from rcjax.hosts.task import Answered, Logits, Task, listed

AGREES = 0.75  # The least match of two answers that a user would call the same.

Head = Float[Array, "batch values"]  # The model's output tensors, flattened and joined.


@dataclasses.dataclass(frozen=True, repr=False)
class SpatialTask(Task):
    """A task that knows its model's outputs. Its `logits` are a summary, to compare answers by.

    Answers are compared on the CPU, so `answer`, `distance` and `agrees` can't be compiled.

    Attributes:
      size: the model's input.
      shapes: of each tensor in the head, for one picture.
    """

    size: Size = Size(0, 0)  # noqa: RUF009
    shapes: tuple[tuple[int, ...], ...] = ()

    @abc.abstractmethod
    def regions(self, prediction: np.ndarray) -> Regions:
        """Reads one row of `predictions`. Its places are in the model's input."""

    @abc.abstractmethod
    def rough_regions(self, logits: np.ndarray) -> Regions:
        """Reads one row of `logits` likewise."""

    @abc.abstractmethod
    def moved(self, head: Head, affine: Affine) -> Head:
        """The head that says the same of each input, once that is warped by its `affine`."""

    def answer(self, output: Answered) -> Any:
        return np.array([self.rough_regions(row) for row in np.asarray(output.logits)], object)

    def describe(self, answer: Any, names: Sequence[str]) -> str:
        return listed(answer.describe([name.split(",")[0] for name in names])) or "nothing"

    def distance(self, wanted: Answered, found: Answered) -> Any:
        return 1 - matches(self.answer(wanted), self.answer(found))

    def agrees(self, wanted: Answered, found: Answered) -> Any:
        return self.distance(wanted, found) <= 1 - AGREES

    def tensors(self, head: Head) -> list[Array]:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])[:-1]
        parts = zip(jnp.split(head.astype(jnp.float32), ends, axis=1), self.shapes, strict=True)
        return [x.reshape(len(head), *shape) for x, shape in parts]


def as_head(tensors: Sequence[Array]) -> Logits:
    return jnp.concatenate([x.reshape(len(x), -1) for x in tensors], axis=1)


def matches(wanted: Any, found: Any) -> Float[np.ndarray, "images"]:
    return np.array([a.match(b) for a, b in zip(wanted, found, strict=True)], float)
