"""Which candidate to try next on a picture, when to stop, and what to answer.

These are pure functions of each picture's own row. They know neither how a candidate is tried nor
in which order a batch is worked through. The first candidate is the host by itself.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rcjax.repairing.judge import Evidence, Judge

_LEAST_DOUBT = 0.15  # A host can be certain and wrong, so a sure guide must still get its try.


class Tries(NamedTuple):
    """All that is known of each picture. An untried candidate's outputs are zero."""

    evidence: Evidence
    logits: Float[Array, "batch candidates classes"]
    embeddings: Float[Array, "batch candidates dimensions"]


class Try(NamedTuple):
    """What one try gave for each picture."""

    signs: Float[Array, "batch 3"]
    logits: Float[Array, "batch classes"]
    embedding: Float[Array, "batch dimensions"]


def begin(proposed: Float[Array, "batch candidates"], hosts: Try) -> Tries:
    """From the guide's log-probabilities, and the outcome of the host's own pass."""
    signs, logits, embeddings = (jnp.zeros((*proposed.shape, x.shape[1]), x.dtype) for x in hosts)
    nothing = Tries(Evidence(proposed, jnp.zeros(proposed.shape, bool), signs), logits, embeddings)
    return with_try(nothing, jnp.zeros(len(proposed), int), hosts)


def with_try(tries: Tries, candidate: Int[Array, "batch"], outcome: Try) -> Tries:
    proposed, tried, signs = tries.evidence
    cell = jnp.arange(len(candidate)), candidate
    return Tries(
        Evidence(proposed, tried.at[cell].set(True), signs.at[cell].set(outcome.signs)),
        tries.logits.at[cell].set(outcome.logits),
        tries.embeddings.at[cell].set(outcome.embedding),
    )


def leader(judge: Judge, tries: Tries) -> Int[Array, "batch"]:
    """The best candidate so far."""
    return _scores(judge, tries.evidence).argmax(axis=1)


def next_try(
    judge: Judge, thresholds: Float[Array, "2"], tries: Tries
) -> tuple[Int[Array, "batch"], Bool[Array, "batch"]]:
    """The likeliest untried candidate, and whether it is worth trying.

    Its worth is its probability, discounted where the host is already sure of its answer. That must
    pass the first threshold while no lens leads, and the second once one does.
    """
    untried = jnp.where(tries.evidence.tried, -1, jax.nn.softmax(judge(tries.evidence)))
    best = leader(judge, tries)
    confidence = jax.nn.softmax(tries.logits[jnp.arange(len(best)), best]).max(axis=1, initial=0)
    worth = untried.max(axis=1) * jnp.sqrt(_LEAST_DOUBT + 1 - confidence)
    return untried.argmax(axis=1), worth > thresholds[jnp.minimum(best, 1)]


def verdict(judge: Judge, tries: Tries) -> tuple[Int[Array, "batch"], Array, Array]:
    """The winner, the logits and the embedding.

    If no lens wins, they are exactly the host's. Otherwise they are the mean of those tried,
    weighted by the judge.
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
