"""Tries candidates on each picture, as the router proposes and until the judge is content."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rcjax.hosts.host import Findings, Output
from rcjax.models.network import Features
from rcjax.repairing import decision
from rcjax.repairing.decision import Tries, Try
from rcjax.repairing.judge import Judge, signs
from rcjax.repairing.readings import Reading, Site
from rcjax.repairing.router import Router, grid_of
from rcjax.repairing.scheduling import while_unfinished

# From some rows of the batch, and a candidate for each, to the output for those rows.
Attempt = Callable[[Int[Array, "chunk"], Int[Array, "chunk"]], Output]


class Routing(NamedTuple):
    """All that it takes to choose among lenses.

    Attributes:
      router: the guide, which proposes candidates.
      direction: from changed embeddings to clean ones.
      judge: weighs the candidates.
      thresholds: see `next_try`. The first is the higher, so that clean pictures stay quick.
    """

    router: Router
    direction: Float[Array, "dimensions"]
    judge: Judge
    thresholds: Float[Array, "2"]


def observe(
    site: Site, router: Router, direction: Array, reading: Reading, hosts_embedding: Array
) -> tuple[Array, Try]:
    """The router's log-probabilities for a reading, and what the judge learns from it."""
    routed = router(grid_of(site, reading))
    seen = signs(reading.logits, routed, reading.embedding - hosts_embedding, direction)
    return routed, Try(seen, reading.logits, reading.embedding)


def cascade(
    site: Site,
    routing: Routing,
    first: Reading,
    features: Features,
    attempt: Attempt,
    mask: Bool[Array, "batch"],
) -> Output:
    """Repairs the rows in `mask`, given the host's own reading. `features` become the winner's."""
    router, direction, judge, thresholds = routing

    def unfinished(state: tuple[Tries, Features]) -> Array:
        return mask & decision.next_try(judge, thresholds, state[0])[1]

    def try_next(state: tuple[Tries, Features], chosen: Array) -> tuple[Tries, Features]:
        tries, best = state
        candidate, _ = decision.next_try(judge, thresholds, tries)
        output = attempt(chosen, candidate)
        _, outcome = observe(site, router, direction, site.reading(output), first.embedding[chosen])
        tries = decision.with_try(tries, candidate, outcome)
        leads, pick = decision.leader(judge, tries) == candidate, jax.vmap(jnp.where)
        return tries, {
            n: pick(leads, output.features[n].astype(x.dtype), x) for n, x in best.items()
        }

    tries = decision.begin(*observe(site, router, direction, first, first.embedding))
    tries, features = while_unfinished(unfinished, try_next, (tries, features))
    change, logits, embedding = decision.verdict(judge, tries)
    return Output(logits, embedding, features, Findings(change, tries.evidence.tried.sum(1) - 1))
