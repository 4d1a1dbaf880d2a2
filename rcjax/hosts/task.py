"""What a model's output means.

Every host gives `logits`, the numbers from its head before any softmax or sigmoid, and an
`embedding`. Only its task knows what to make of them.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_MOST_DESCRIBED = 8

Logits = Float[Array, "batch outputs"]


class Answered(Protocol):
    """Any model's output for a batch, such as an `Output` or `Answers`."""

    @property
    def logits(self) -> Array: ...

    @property
    def embedding(self) -> Array: ...


class Answers(NamedTuple):
    logits: Logits
    embedding: Float[Array, "batch dimensions"]


@dataclasses.dataclass(frozen=True, repr=False)
class Task(abc.ABC):
    """A kind of output.

    `distance` and `agrees` compare row by row. Give them the answers for a whole set of photos as
    `wanted`, since some tasks measure a difference against how much those photos differ.

    Attributes:
      name: as `--task` spells it.
      output: what an exported file calls the `scores`.
      description: what the scores are, in words.
      agreement: a sentence for an audit, on when two answers agree, unless that is obvious.
      has_probabilities: whether the scores are probabilities, which a model may already give.
      takes_labels: whether its `answer` is a class's index, which a data set's label can check.
      metric: what results call its score against labels.
    """

    name: ClassVar[str]
    output: ClassVar[str]
    description: ClassVar[str]
    agreement: ClassVar[str] = ""
    has_probabilities: ClassVar[bool] = False
    takes_labels: ClassVar[bool] = False
    metric: ClassVar[str] = "top1"

    def __repr__(self) -> str:
        return f"<task {self.name}>"

    def logits(self, head: Array) -> Logits:
        """Converts the output of a model's head to float32, with a column for each class name."""
        return head.astype(jnp.float32)

    def scores(self, logits: Logits) -> Logits:
        """Converts logits to probabilities, if the task has them."""
        return logits

    def predictions(self, logits: Logits, head: Array | None) -> Logits:
        """What `predict` gives, from the logits and from the head's whole output."""
        return self.scores(logits)

    def inverse_scores(self, scores: Logits) -> Logits:
        """Recovers the head's output, for a model that applies its own softmax or sigmoids."""
        return scores

    def answer(self, output: Answered) -> Array:
        """Keeps the part of an output that says whether it agrees with another."""
        return output.logits

    def describe(self, answer: Array, names: Sequence[str]) -> str:
        """Puts one row of `answer` into words, given the name of each output."""
        pairs = zip(names, self.scores(answer[None])[0], strict=True)
        return listed([f"{name.split(',')[0]}: {score:.5g}" for name, score in pairs])

    def confidence(self, logits: Logits) -> Float[Array, "batch"]:
        """How sure each answer is, from 0 to 1. It is 0 if the task can't tell."""
        return jnp.zeros(len(logits))

    def margin(self, logits: Logits) -> Float[Array, "batch"]:
        """A confidence without a ceiling, which still tells two sure answers apart."""
        return jnp.zeros(len(logits))

    @abc.abstractmethod
    def distance(self, wanted: Answered, found: Answered) -> Float[Array, "batch"]:
        """How far apart two answers are. It is smooth, and so less noisy than `agrees`."""

    @abc.abstractmethod
    def agrees(self, wanted: Answered, found: Answered) -> Bool[Array, "batch"]:
        """Whether a user would call two answers the same."""


def listed(parts: Sequence[str]) -> str:
    """Joins the first few parts of a description."""
    return "; ".join([*parts[:_MOST_DESCRIBED], *"…" * (len(parts) > _MOST_DESCRIBED)])
