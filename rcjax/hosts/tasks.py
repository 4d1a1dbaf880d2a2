"""What a model's output means.

Every host gives `logits`, the numbers from its head before any softmax or sigmoid, and an
`embedding`. Only its task knows what to make of them.
"""

import abc
import dataclasses
from typing import ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from rcjax.hosts.likeness import likeness
from rcjax.models.layers import softmax_of_rows

VALUE_TOLERANCE = 0.25  # Standard deviations of the clean answers, within which values agree.

Logits = Float[Array, "batch outputs"]


class Answered(Protocol):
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
      description: of the scores, in words.
    """

    name: ClassVar[str]
    output: ClassVar[str]
    description: ClassVar[str]

    def __repr__(self) -> str:
        return f"<task {self.name}>"

    def scores(self, logits: Logits) -> Logits:
        """What `predict` gives."""
        return logits

    def confidence(self, logits: Logits) -> Float[Array, "batch"]:
        """How sure each answer is, from 0 to 1. It is 0 if the task can't tell."""
        return jnp.zeros(len(logits))

    def margin(self, logits: Logits) -> Float[Array, "batch"]:
        """The same without a ceiling, so that it still tells two sure answers apart."""
        return jnp.zeros(len(logits))

    @abc.abstractmethod
    def distance(self, wanted: Answered, found: Answered) -> Float[Array, "batch"]:
        """How far apart two answers are. It is smooth, and so less noisy than `agrees`."""

    @abc.abstractmethod
    def agrees(self, wanted: Answered, found: Answered) -> Bool[Array, "batch"]:
        """Whether a user would call two answers the same."""


class Classes(Task):
    """Each picture has one class. The answer is the likeliest."""

    name, output, description = "classes", "probabilities", "a probability for each class"

    def scores(self, logits: Logits) -> Logits:
        return softmax_of_rows(logits)

    def confidence(self, logits: Logits) -> Array:
        return jax.nn.softmax(logits).max(axis=1)

    def margin(self, logits: Logits) -> Array:
        return logits.max(axis=-1) - logits.mean(axis=-1)

    def distance(self, wanted: Answered, found: Answered) -> Array:
        return optax.losses.kl_divergence(
            jax.nn.log_softmax(found.logits), jax.nn.softmax(wanted.logits)
        )

    def agrees(self, wanted: Answered, found: Answered) -> Array:
        return wanted.logits.argmax(axis=1) == found.logits.argmax(axis=1)


class Labels(Task):
    """A picture has any number of labels. The answer is those that score over a half."""

    name, output, description = "labels", "scores", "each label's own score, from 0 to 1"

    def scores(self, logits: Logits) -> Logits:
        return jax.nn.sigmoid(logits)

    def confidence(self, logits: Logits) -> Array:
        return jax.nn.sigmoid(abs(logits)).min(axis=1)

    def margin(self, logits: Logits) -> Array:
        return abs(logits).mean(axis=-1)

    def distance(self, wanted: Answered, found: Answered) -> Array:
        def entropy(logits: Logits) -> Array:
            return optax.sigmoid_binary_cross_entropy(logits, jax.nn.sigmoid(wanted.logits))

        return (entropy(found.logits) - entropy(wanted.logits)).sum(axis=1)

    def agrees(self, wanted: Answered, found: Answered) -> Array:
        return ((wanted.logits > 0) == (found.logits > 0)).all(axis=1)


class Values(Task):
    """The model regresses some numbers, each in a unit of its own."""

    name, output, description = "values", "values", "numbers, as the model gives them"

    def distance(self, wanted: Answered, found: Answered) -> Array:
        return jnp.square(self._errors(wanted, found)).mean(axis=1)

    def agrees(self, wanted: Answered, found: Answered) -> Array:
        return (abs(self._errors(wanted, found)) <= VALUE_TOLERANCE).all(axis=1)

    def _errors(self, wanted: Answered, found: Answered) -> Array:
        # The second term keeps rounding from counting, in a value that hardly varies.
        spread = wanted.logits.std(axis=0) + 1e-4 * abs(wanted.logits).mean(axis=0) + 1e-12
        return jnp.divide(found.logits - wanted.logits, spread[None])


class Embedding(Task):
    """The model has no head. The answer is the wanted photo that a search would find."""

    name, output, description = "embedding", "embedding", "an embedding"

    def distance(self, wanted: Answered, found: Answered) -> Array:
        # Among a few photos the nearest seldom changes, so the cosine distance counts as well.
        cosine = optax.losses.cosine_distance(wanted.embedding, found.embedding, epsilon=1e-12)
        return CLASSES.distance(*self._searches(wanted, found)) + cosine

    def agrees(self, wanted: Answered, found: Answered) -> Array:
        return CLASSES.agrees(*self._searches(wanted, found))

    def _searches(self, wanted: Answered, found: Answered) -> list[Answers]:
        gallery = wanted.embedding
        return [Answers(likeness(x.embedding, gallery), x.embedding) for x in (wanted, found)]


CLASSES, LABELS, VALUES, EMBEDDING = Classes(), Labels(), Values(), Embedding()
TASKS: dict[str, Task] = {task.name: task for task in (CLASSES, LABELS, VALUES, EMBEDDING)}
