"""The lenses of a repair, and what they make of the host's own pass."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from rcjax.core.backends import tuning
from rcjax.core.trees import rows
from rcjax.hosts.host import Output
from rcjax.models.network import Features
from rcjax.repairing import decision
from rcjax.repairing.cascade import Candidates, cascade
from rcjax.repairing.decision import Try
from rcjax.repairing.judge import Judge, signs
from rcjax.repairing.lenses.lens import Lens, look_through
from rcjax.repairing.lenses.readings import Reading, Site
from rcjax.repairing.lenses.router import Router, grid_of
from rcjax.repairing.scheduling import Wanted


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


class Lensing(NamedTuple):
    """`lenses` are stacked, in the order of their changes."""

    site: Site
    lenses: Lens
    routing: Routing


def observe(
    site: Site, router: Router, direction: Array, reading: Reading, hosts_embedding: Array
) -> tuple[Array, Try]:
    """The router's log-probabilities for a reading, and what the judge learns from it.

    The router's belief that the picture is clean is one more sign that it is.
    """
    routed = router(grid_of(site, reading))
    task, logits = site.host.task, reading.logits
    seen = signs(task.margin(logits), reading.embedding - hosts_embedding, direction)
    seen = jnp.concatenate([routed[:, :1], seen], axis=1)
    return routed, Try(seen, logits, reading.embedding, task.confidence(logits)[:, None])


def lensed(
    lensing: Lensing,
    variables: Any,
    first: Reading,
    features: Features,
    eligible: Bool[Array, "batch"],
    wanted: Wanted,
) -> Output:
    """From the host's own reading of a batch. The first candidate is no lens."""
    site, lenses, (router, direction, judge, thresholds) = lensing

    def attempt(reading: Reading, candidate: Array) -> tuple[Try, Features]:
        output = look_through(site, variables, rows(lenses, candidate - 1), reading)
        _, outcome = observe(site, router, direction, site.reading(output), reading.embedding)
        return outcome, output.features

    proposed, own = observe(site, router, direction, first, first.embedding)
    tries = decision.with_try(decision.untried(proposed, own), jnp.zeros(len(proposed), int), own)
    candidates = Candidates(attempt, first, eligible, tuning().chunk)
    return cascade(judge, thresholds, candidates, (tries, features), wanted)
