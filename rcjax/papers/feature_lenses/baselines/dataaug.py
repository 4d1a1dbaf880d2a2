"""The DataAug baseline of Feature Lenses: the host's architecture, retrained on changed images."""

import dataclasses
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.changes.change import Change, one_of, together
from rcjax.core.geometry import resize
from rcjax.data.loader import Batch
from rcjax.models.network import Network
from rcjax.papers.feature_lenses.changes import size_after
from rcjax.papers.rccnn.method import rccnn
from rcjax.papers.rccnn.views import Views
from rcjax.training.step import Loss, Method, Variables


@dataclasses.dataclass(frozen=True, kw_only=True)
class _SmallViews(Views):
    fraction: float

    def __call__(self, batch: Batch, key: Array) -> Array:
        pixels = super().__call__(batch, key)
        return resize(pixels, int(pixels.shape[1] * self.fraction))


def views_by_size(views: Views, changes: Iterable[Change]) -> dict[Views, float]:
    """The views of each size, and the share of batches that get them.

    Appendix A.3 gives 0.1 to each of five changes, or 0.2 to each of fewer. The rest are upright.
    """
    upright, *others = changes
    count = 10 if len(others) == 5 else 5
    turns = [upright] * (count - len(others)) + [x for x in others if size_after(x) == 1]
    turned = dataclasses.replace(views, transform=together(views.transform, one_of(turns)))
    small = [_SmallViews(**vars(views), fraction=size_after(x)) for x in others if x not in turns]
    return {turned: len(turns) / count} | dict.fromkeys(small, 1 / count)


def dataaug(network: Network, views: Views, changes: Iterable[Change]) -> Method:
    """Each batch draws a size. At the full size, each of its images draws a turn."""
    shares = views_by_size(views, changes)
    methods = [rccnn(network, each, weights={}) for each in shares]

    def loss(variables: Variables, frozen: Variables, batch: Batch, key: Array) -> Loss:
        size_key, key = jax.random.split(key)
        size = jax.random.categorical(size_key, jnp.log(jnp.array([*shares.values()])))
        return jax.lax.switch(size, [method.loss for method in methods], variables, {}, batch, key)

    return methods[0]._replace(loss=loss)
