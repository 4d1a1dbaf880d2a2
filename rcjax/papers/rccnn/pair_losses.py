"""Losses between the two views of a batch."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.core.losses import consistency_loss
from rcjax.papers.rccnn.views import View

# (first view, second view, weight by layer) -> a loss per example.
PairLoss = Callable[[View, View, Mapping[str, float]], Array]


def consistency(first: View, second: View, weights: Mapping[str, float]) -> Array:
    """The weighted sum of the layers' consistency losses, as in the paper's Eq. 10."""
    a, b = first.features, second.features
    return jnp.asarray(sum(w * consistency_loss(a[name], b[name]) for name, w in weights.items()))


def shrink(first: View, second: View, weights: Mapping[str, float]) -> Array:
    """A control: Eq. 9 without its cross term, which rewards small activations and no agreement."""
    zero = first._replace(features=jax.tree.map(jnp.zeros_like, first.features))
    return consistency(first, zero, weights) + consistency(second, zero, weights)


PAIR_LOSSES: dict[str, PairLoss] = {"consistency": consistency, "shrink": shrink}
