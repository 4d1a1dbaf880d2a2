"""What a user could do about quarter turns without lenses."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.api.models import open_repair
from rcjax.changes.turns import TURNS
from rcjax.core.geometry import turn
from rcjax.core.trees import rows
from rcjax.hosts.host import Output
from rcjax.hosts.predictor import Predictor, predictor_of
from rcjax.repairing.cascade import cascade
from rcjax.repairing.lens import posed
from rcjax.repairing.scheduling import where_wanted

# A try costs a whole pass, so fewer are affordable. On ResNet-18's held-out fitting photos, these
# thresholds spend about as much on a turned one as the lenses do.
_EQUAL_COST_THRESHOLDS = (0.34, 0.4)


def most_confident(host: Predictor) -> Predictor:
    """Runs all four turns of a picture, and keeps the one with the highest probability."""

    def apply(variables: Any, pixels: Array) -> Output:
        outputs = [host.apply(variables, turn(pixels, q))._replace(features={}) for q in range(4)]
        stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *outputs)
        best = jax.nn.softmax(stacked.logits).max(axis=-1).argmax(axis=0)
        return rows(stacked, (best, jnp.arange(len(best))))

    return dataclasses.replace(host, apply=apply)


def pixel_cascade(folder: Path, *, equal_cost: bool) -> Predictor:
    """A repair's own router, judge and cascade, but a try turns the pixels back."""
    repair = open_repair(folder)
    assert repair.changes == TURNS and repair.parameters, "A turn was left out. Fit on more photos."
    site, host, routing = repair.site, predictor_of(repair.site.host), repair.parameters.routing
    if equal_cost:
        routing = routing._replace(thresholds=jnp.array(_EQUAL_COST_THRESHOLDS))

    def apply(variables: Any, pixels: Array, mask: Array) -> Output:
        def attempt(chosen: Array, quarters: Array) -> Output:
            return host.apply(variables, jax.vmap(posed)(pixels[chosen], -quarters % 4))

        first = where_wanted(functools.partial(host.apply, variables), pixels, mask)
        return cascade(site, routing, site.reading(first), {}, attempt, mask)

    return dataclasses.replace(host, apply=apply, changes=TURNS)
