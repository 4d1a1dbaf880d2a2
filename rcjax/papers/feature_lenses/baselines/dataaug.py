"""The DataAug baseline of Feature Lenses: the host's architecture, retrained on changed images."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.changes.change import Change, example_keys
from rcjax.data.loader import Batch
from rcjax.models.network import Network
from rcjax.papers.feature_lenses.changes import changed, size_after
from rcjax.papers.rccnn.method import rccnn
from rcjax.papers.rccnn.views import Views
from rcjax.training.step import Loss, Method, Variables


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChangedViews(Views):
    """One view of each image, after one of `changes`, which all give the same size."""

    changes: tuple[Change, ...]
    odds: tuple[float, ...]

    def __call__(self, batch: Batch, key: Array) -> Array:
        view_key, angle_key, choice_key = jax.random.split(key, 3)
        pixels = super().__call__(batch, view_key)
        options = jnp.stack([changed(c, pixels, angle_key, batch.index)[0] for c in self.changes])
        draw = jax.vmap(lambda key: jax.random.categorical(key, jnp.log(jnp.array(self.odds))))
        return options[draw(example_keys(choice_key, batch.index)), jnp.arange(len(pixels))]


def probabilities(changes: Mapping[str, Change]) -> dict[str, float]:
    """Appendix A.3: 0.1 for each of five changes, or 0.2 for each of fewer; the rest upright."""
    others = len(changes) - 1
    each = 0.1 if others == 5 else 0.2
    return {name: 1 - others * each if name == "none" else each for name in changes}


def dataaug(network: Network, views: Views, changes: Mapping[str, Change]) -> Method:
    """Each batch draws a size, and each of its images a change of that size."""
    chance = probabilities(changes)
    methods, odds = [], []
    for side in sorted(set(map(size_after, changes.values())), reverse=True):
        alike = [name for name, change in changes.items() if size_after(change) == side]
        of_side = ChangedViews(
            **vars(views),
            changes=tuple(changes[name] for name in alike),
            odds=tuple(chance[name] for name in alike),
        )
        methods.append(rccnn(network, of_side, weights={}))
        odds.append(sum(of_side.odds))

    def loss(variables: Variables, frozen: Variables, batch: Batch, key: Array) -> Loss:
        size_key, key = jax.random.split(key)
        size = jax.random.categorical(size_key, jnp.log(jnp.array(odds)))
        return jax.lax.switch(size, [method.loss for method in methods], variables, {}, batch, key)

    return methods[0]._replace(loss=loss)
