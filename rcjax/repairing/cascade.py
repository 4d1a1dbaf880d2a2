"""Tries candidates on each picture, as a guide proposes and until the judge is content."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rcjax.hosts.host import Findings, Output
from rcjax.models.network import Features
from rcjax.repairing import decision
from rcjax.repairing.decision import Tries, Try
from rcjax.repairing.judge import Judge
from rcjax.repairing.scheduling import Wanted, while_unfinished


class Candidates(NamedTuple):
    """The ways in which a batch of pictures might be put right.

    Attributes:
      attempt: from some rows of `inputs`, and a candidate for each, to what the judge learns and
        the host's features.
      inputs: any pytree with a row for each picture.
      eligible: the pictures that may be tried.
      chunk: how many it is best to try at once.
    """

    attempt: Callable[[Any, Int[Array, "chunk"]], tuple[Try, Features]]
    inputs: Any
    eligible: Bool[Array, "batch"]
    chunk: int


def cascade(
    judge: Judge,
    thresholds: Float[Array, "2"],
    candidates: Candidates,
    start: tuple[Tries, Features],
    wanted: Wanted,
) -> Output:
    """Goes on from the tries made so far. The features of their leader become the winner's."""

    def unfinished(state: tuple[Tries, Features], inputs: tuple[Any, Array]) -> Array:
        return inputs[1] & decision.next_try(judge, thresholds, state[0])[1]

    def try_next(
        state: tuple[Tries, Features], inputs: tuple[Any, Array]
    ) -> tuple[Tries, Features]:
        tries, best = state
        candidate, _ = decision.next_try(judge, thresholds, tries)
        outcome, features = candidates.attempt(inputs[0], candidate)
        tries = decision.with_try(tries, candidate, outcome)
        leads, pick = decision.leader(judge, tries) == candidate, jax.vmap(jnp.where)
        return tries, {n: pick(leads, features[n].astype(x.dtype), x) for n, x in best.items()}

    inputs = candidates.inputs, candidates.eligible
    tries, features = while_unfinished(
        unfinished, try_next, start, inputs, wanted, candidates.chunk
    )
    winner, logits, embedding = decision.verdict(judge, tries)
    return Output(logits, embedding, features, Findings(winner, tries.evidence.tried.sum(1) - 1))
