"""Tries lenses on a picture, the likeliest first, until another isn't worth its cost."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rcjax.hosts.predictor import PADDING, Output
from rcjax.models.network import Features
from rcjax.repairing.judge import Evidence, Judge, signs
from rcjax.repairing.readings import Site, View, rows
from rcjax.repairing.router import Router, grid_of

CHUNK = 8  # Pictures run at once. Fewer waste a CPU, and more are mostly padding.
_LEAST_DOUBT = 0.15  # A host can be certain and wrong, so a sure router must still get its try.

# From some rows of the batch, and a candidate for each, to the output for those rows.
Attempt = Callable[[Int[Array, "chunk"], Int[Array, "chunk"]], Output]


class Routing(NamedTuple):
    """All that it takes to choose among lenses.

    Attributes:
      router: proposes candidates.
      direction: from changed embeddings to clean ones.
      judge: weighs the candidates.
      thresholds: the worth that a try needs while no lens leads, and once one does. The first is
        the higher, so that clean pictures stay quick.
    """

    router: Router
    direction: Float[Array, "dimensions"]
    judge: Judge
    thresholds: Float[Array, "2"]


class _State(NamedTuple):
    evidence: Evidence
    logits: Float[Array, "batch candidates classes"]
    embeddings: Float[Array, "batch candidates dimensions"]
    features: Features  # Those of the best candidate so far.


def first_pass(apply: Callable[[Array], Output], pixels: Array) -> tuple[Output, Array]:
    """The host's output, and which rows are pictures. Chunks of padding alone are not run."""
    active = pixels[:, 0, 0, 0] > PADDING / 2
    if len(pixels) % CHUNK:
        return apply(pixels), active
    chunks = jax.tree.map(lambda x: x.reshape(-1, CHUNK, *x.shape[1:]), (pixels, active))
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(apply, chunks[0][0]))
    outputs = jax.lax.map(lambda c: jax.lax.cond(c[1].any(), apply, lambda _: blank, c[0]), chunks)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), outputs), active


def observe(
    site: Site, router: Router, direction: Array, view: View, unlensed_embedding: Array
) -> tuple[Array, Array]:
    """The router's log-probabilities for a view, and the signs that it is clean."""
    routed = router(grid_of(site, view))
    return routed, signs(view, routed, view.embedding - unlensed_embedding, direction)


def cascade(
    site: Site,
    routing: Routing,
    first: View,
    features: Features,
    attempt: Attempt,
    active: Bool[Array, "batch"],
) -> Output:
    """Repairs the `active` rows of a batch, given the host's own view and features of it.

    If no lens wins, a row is exactly the host's. Otherwise its logits and embedding are the mean
    of those tried, weighted by the judge, and its `features` are the winner's. Added to them are
    the winning candidate, as "change", and the number of "tries".

    The pictures that need a try are gathered into small chunks, so that a batch costs the sum of
    its tries, and not its size times the most.
    """
    router, direction, judge, _ = routing
    size, candidates = len(active), len(judge.bias)

    def as_first_candidate(x: Array) -> Array:
        return jnp.zeros((size, candidates, *x.shape[1:]), x.dtype).at[:, 0].set(x)

    def pending(state: _State) -> Array:
        return active & _next_try(routing, state)[1]

    def try_some(state: _State) -> _State:
        evidence, waiting = state.evidence, pending(state)
        # Those with the fewest tries go first, or their later tries would each need a chunk.
        chosen = jnp.argsort(jnp.where(waiting, evidence.tried.sum(axis=1), candidates))[:CHUNK]
        candidate = _next_try(routing, state)[0][chosen]
        output = attempt(chosen, candidate)
        view = View.of(output, (site.first, site.second))
        _, seen = observe(site, router, direction, view, first.embedding[chosen])

        def record(table: Array, values: Array | bool) -> Array:
            row = jnp.where(waiting[chosen], chosen, size)  # Padding falls off the end.
            return table.at[row, candidate].set(values, mode="drop")

        evidence = evidence._replace(
            tried=record(evidence.tried, True), signs=record(evidence.signs, seen)
        )
        leads = waiting[chosen] & (_tried_logits(judge, evidence)[chosen].argmax(1) == candidate)
        best = {
            name: x.at[jnp.where(leads, chosen, size)].set(
                output.features[name].astype(x.dtype), mode="drop"
            )
            for name, x in state.features.items()
        }
        logits, embeddings = (
            record(state.logits, view.logits),
            record(state.embeddings, view.embedding),
        )
        return _State(evidence, logits, embeddings, best)

    proposed, seen = observe(site, router, direction, first, first.embedding)
    evidence = Evidence(proposed, *map(as_first_candidate, (jnp.ones(size, bool), seen)))
    logits, embedding = map(as_first_candidate, (first.logits, first.embedding))
    state = _State(evidence, logits, embedding, features)
    state = jax.lax.while_loop(lambda state: pending(state).any(), try_some, state)

    weights = jax.nn.softmax(_tried_logits(judge, state.evidence))
    change = weights.argmax(axis=1)
    logits, embedding = (
        jnp.where(change[:, None] > 0, (weights[..., None] * x).sum(axis=1), x[:, 0])
        for x in (state.logits, state.embeddings)
    )
    found = {"change": change, "tries": state.evidence.tried.sum(axis=1) - 1}
    return Output(logits, embedding, state.features | found)


def _tried_logits(judge: Judge, evidence: Evidence) -> Array:
    return jnp.where(evidence.tried, judge(evidence), -jnp.inf)


def _next_try(routing: Routing, state: _State) -> tuple[Array, Array]:
    """The likeliest untried candidate, and whether it is worth trying.

    Its worth is its probability, discounted where the host is already sure of its answer.
    """
    evidence = state.evidence
    chances = jax.nn.softmax(routing.judge(evidence))
    untried = jnp.where(evidence.tried, -1, chances)
    best = _tried_logits(routing.judge, evidence).argmax(axis=1)
    confidence = jax.nn.softmax(rows(state.logits, (jnp.arange(len(best)), best))).max(axis=1)
    doubt = _LEAST_DOUBT + 1 - confidence
    threshold = routing.thresholds[jnp.minimum(best, 1)]
    return untried.argmax(axis=1), untried.max(axis=1) * jnp.sqrt(doubt) > threshold
