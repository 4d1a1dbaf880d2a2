"""How near some answers are to the host's on the same photos when they are clean."""

from typing import NamedTuple, Protocol

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from rcjax.hosts.likeness import likeness


class Answered(Protocol):
    @property
    def logits(self) -> Array: ...

    @property
    def embedding(self) -> Array: ...


class Answers(NamedTuple):
    logits: Float[Array, "photos classes"]
    embedding: Float[Array, "photos dimensions"]


class Score(NamedTuple):
    """Choices go by the divergence, which is far less noisy than the agreement."""

    agreement: float
    divergence: float


def score(clean: Answered, other: Answered) -> Score:
    """Without a head, the answer is the clean photo with the nearest embedding.

    Among a few photos that seldom changes, so the embedding's cosine distance counts as well.
    """
    wanted, found = (
        x.logits if x.logits.size else likeness(x.embedding, clean.embedding)
        for x in (clean, other)
    )
    divergence = optax.losses.kl_divergence(jax.nn.log_softmax(found), jax.nn.softmax(wanted))
    if not clean.logits.size:
        divergence += optax.losses.cosine_distance(clean.embedding, other.embedding, epsilon=1e-12)
    agreement = np.mean(np.equal(found.argmax(axis=1), wanted.argmax(axis=1)))
    return Score(float(agreement), float(divergence.mean()))
