"""Which candidate to try next on a picture, when to stop, and what to answer.

These are pure functions of each picture's own row. They know neither how a candidate is tried nor
in which order a batch is worked through. The first candidate leaves a picture as it is.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rcjax.repairing.orienting.judge import Evidence, Judge

_LEAST_DOUBT = 0.15  # A host can be certain and wrong, so a sure guide must still get its try.


class Tries(NamedTuple):
    """All that is known of each picture. An untried candidate's outputs are zero."""

    evidence: Evidence
    logits: Float[Array, "batch candidates classes"]
    embeddings: Float[Array, "batch candidates dimensions"]
    confidences: Float[Array, "batch candidates 1"]


class Try(NamedTuple):
    """What one try gave for each picture."""

    cues: Float[Array, "batch cues"]
    logits: Float[Array, "batch classes"]
    embedding: Float[Array, "batch dimensions"]
    confidence: Float[Array, "batch 1"]


def untried(proposed: Float[Array, "batch candidates"], like: Try) -> Tries:
    """From the guide's log-probabilities, and the shapes that a try will give."""
    cues, *answers = (jnp.zeros((*proposed.shape, x.shape[1]), x.dtype) for x in like)
    return Tries(Evidence(proposed, jnp.zeros(proposed.shape, bool), cues), *answers)


@jax.jit
def with_try(tries: Tries, candidate: Int[Array, "batch"], outcome: Try) -> Tries:
    proposed, tried, cues = tries.evidence
    cell = candidate[:, None] == jnp.arange(tried.shape[1])[None]
    cues, *answers = (
        jnp.where(cell[..., None], new[:, None], old)
        for new, old in zip(outcome, (cues, *tries[1:]), strict=True)
    )
    return Tries(Evidence(proposed, tried | cell, cues), *answers)


@jax.jit
def leader(judge: Judge, tries: Tries) -> Int[Array, "batch"]:
    """The best candidate so far."""
    return _scores(judge, tries.evidence).argmax(axis=1)


@jax.jit
def next_try(
    judge: Judge, thresholds: Float[Array, "2"], tries: Tries
) -> tuple[Int[Array, "batch"], Bool[Array, "batch"]]:
    """The likeliest untried candidate, and whether it is worth trying.

    Its worth is its probability, discounted where the host is already sure of its answer. That must
    pass the first threshold while the first candidate leads, and the second once another does.
    Every picture gets one try.
    """
    untried = jnp.where(tries.evidence.tried, -1, jax.nn.softmax(judge(tries.evidence)))
    best = leader(judge, tries)
    confidence = tries.confidences[jnp.arange(len(best)), best][:, 0]
    worth = untried.max(axis=1) * jnp.sqrt(_LEAST_DOUBT + 1 - confidence)
    is_first = ~tries.evidence.tried.any(axis=1)
    return untried.argmax(axis=1), is_first | (worth > thresholds[jnp.minimum(best, 1)])


@jax.jit
def verdict(judge: Judge, tries: Tries) -> tuple[Int[Array, "batch"], Array, Array]:
    """The winner, the logits and the embedding.

    If the first wins, they are exactly the host's. Otherwise they are the mean of those
    tried, weighted by the judge.
    """
    weights = jax.nn.softmax(_scores(judge, tries.evidence))
    winner = weights.argmax(axis=1)
    logits, embedding = (
        jnp.where(winner[:, None] > 0, (weights[..., None] * x).sum(axis=1), x[:, 0])
        for x in (tries.logits, tries.embeddings)
    )
    return winner, logits, embedding


def _scores(judge: Judge, evidence: Evidence) -> Array:
    return jnp.where(evidence.tried, judge(evidence), -jnp.inf)
