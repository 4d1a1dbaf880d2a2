"""The tasks that rcjax knows, by name."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from rcjax.hosts.likeness import likeness
from rcjax.hosts.spatial.boxes import Detection
from rcjax.hosts.spatial.masks import Segmentation
from rcjax.hosts.task import Answered, Answers, Logits, Task, listed
from rcjax.models.layers import TINY, softmax_of_rows

VALUE_TOLERANCE = 0.25  # Standard deviations of the clean answers, within which values agree.
RAW_TOLERANCE = 0.5  # The same, for raw outputs as a whole.
_MOST_RAW = 8192  # Values that are compared. An audit holds them for each photo and change.


class Classes(Task):
    """Each picture has one class. The answer is the likeliest."""

    name, output, description = "classes", "probabilities", "a probability for each class"
    has_probabilities = takes_labels = True

    def logits(self, head: Array) -> Logits:
        """A single logit becomes a pair, whose softmax is its sigmoid."""
        head = head.astype(jnp.float32)
        return jnp.concatenate([jnp.zeros_like(head), head], 1) if head.shape[1] == 1 else head

    def scores(self, logits: Logits) -> Logits:
        return softmax_of_rows(logits)

    def inverse_scores(self, scores: Logits) -> Logits:
        return LABELS.inverse_scores(scores) if scores.shape[1] == 1 else _log(scores)

    def answer(self, output: Answered) -> Array:
        return output.logits.argmax(axis=-1)

    def describe(self, answer: Array, names: Sequence[str]) -> str:
        return names[int(answer)]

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
    agreement = "For a model of labels, two answers agree if the same labels score over a half."
    has_probabilities = True

    def scores(self, logits: Logits) -> Logits:
        return jax.nn.sigmoid(logits)

    def inverse_scores(self, scores: Logits) -> Logits:
        return _log(scores) - _log(1 - scores)

    def describe(self, answer: Array, names: Sequence[str]) -> str:
        pairs = zip(names, self.scores(answer).tolist(), strict=True)
        passing = [f"{name.split(',')[0]}: {score:.2g}" for name, score in pairs if score > 0.5]
        return listed(passing) or "no label"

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
    agreement = (
        "For a model of values, two answers agree if each value is within "
        f"{VALUE_TOLERANCE:g} of its standard deviation over the clean images."
    )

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
    agreement = "A model without classes answers with the clean image whose embedding is nearest."

    def answer(self, output: Answered) -> Array:
        return output.embedding

    def distance(self, wanted: Answered, found: Answered) -> Array:
        # Among a few photos the nearest seldom changes, so the cosine distance counts as well.
        cosine = optax.losses.cosine_distance(wanted.embedding, found.embedding, epsilon=1e-12)
        return CLASSES.distance(*self._searches(wanted, found)) + cosine

    def agrees(self, wanted: Answered, found: Answered) -> Array:
        return CLASSES.agrees(*self._searches(wanted, found))

    def _searches(self, wanted: Answered, found: Answered) -> list[Answers]:
        gallery = wanted.embedding
        return [Answers(likeness(x.embedding, gallery), x.embedding) for x in (wanted, found)]


class Raw(Task):
    """The model gives tensors whose meaning rcjax doesn't know. They are flattened and joined."""

    name, output, description = "raw", "raw", "tensors, as the model gives them"
    agreement = (
        f"For raw outputs, two answers agree if their distance is within {RAW_TOLERANCE:g} of the "
        "clean answers' usual distance from their mean."
    )

    def logits(self, head: Array) -> Logits:
        """A sample stands for them. Its step is prime to their size, and so to every axis."""
        size = head.shape[1]
        steps = itertools.count(math.ceil(size / _MOST_RAW))
        return head[:, :: next(n for n in steps if math.gcd(n, size) == 1)].astype(jnp.float32)

    def predictions(self, logits: Logits, head: Array | None) -> Any:
        return head

    def describe(self, answer: Array, names: Sequence[str]) -> str:
        return listed([f"{value:.3g}" for value in answer[:9].tolist()])

    def distance(self, wanted: Answered, found: Answered) -> Array:
        variance = wanted.logits.var(axis=0).mean() + 1e-8 * jnp.square(wanted.logits).mean()
        return jnp.square(found.logits - wanted.logits).mean(axis=1) / (variance + 1e-24)

    def agrees(self, wanted: Answered, found: Answered) -> Array:
        return self.distance(wanted, found) <= RAW_TOLERANCE**2


def _log(probabilities: Array) -> Array:
    return jnp.log(jnp.maximum(probabilities, TINY))


CLASSES, LABELS, VALUES, EMBEDDING, RAW = Classes(), Labels(), Values(), Embedding(), Raw()
BOXES, MASKS = Detection(), Segmentation()  # An importer fills in their fields.
TASKS: dict[str, Task] = {
    task.name: task for task in (CLASSES, LABELS, VALUES, EMBEDDING, BOXES, MASKS, RAW)
}
