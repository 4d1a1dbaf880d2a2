"""A small network that tells from a host's maps which change a picture has been through."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from rcjax.core.backends import paced
from rcjax.repairing.classifiers import descent, mean_and_spread
from rcjax.repairing.grids import coarse, with_neighbours
from rcjax.repairing.lenses.readings import Reading, Site
from rcjax.repairing.ridge import Linear, random_linear

GRID = 7
_WIDTH, _DROPOUT = 96, 0.25
_EPOCHS, _BATCH_SIZE = 12, 64
_MIN_STEPS = 100


class Router(NamedTuple):
    """Every position of a coarse grid votes on the change.

    Attributes:
      mean, spread: of each input channel.
      position: a bias for each place in the grid: sky at the top says more than sky.
      reduce, context, vote: a 1x1, a 3x3 and a 1x1 convolution.
    """

    mean: Float[Array, "1 1 1 channels"]
    spread: Float[Array, "1 1 1 channels"]
    position: Float[Array, "1 grid grid width"]
    reduce: Linear
    context: Linear
    vote: Linear

    def votes(self, grid: Array, keep: Array | float = 1.0) -> Float[Array, "batch h w changes"]:
        x = (grid.astype(jnp.float32) - self.mean) / self.spread
        x = keep * nn.relu(self.reduce(x) + self.position)
        return self.vote(nn.relu(self.context(with_neighbours(x, x))))

    def __call__(self, grid: Array) -> Float[Array, "batch changes"]:
        """Log-probabilities. The first is that of no change."""
        return nn.log_softmax(self.votes(grid).mean(axis=(1, 2)))


def grid_of(site: Site, reading: Reading) -> Float[Array, "batch grid grid channels"]:
    """The router's input: the site's two maps, averaged down to one coarse grid."""
    maps = [site.activate(tap, reading.map_at(tap)) for tap in (site.first, site.second)]
    return jnp.concatenate([coarse(coarse(x, GRID), maps[-1].shape[1]) for x in maps], axis=-1)


def train_router(grids: np.ndarray, labels: np.ndarray, seed: int) -> Router:
    """Each position has its own loss: a few thousand pictures are then many more examples."""
    rng, changes = np.random.default_rng(seed), int(labels.max()) + 1
    sample = grids[rng.permutation(len(grids))[:256]].astype(np.float32)
    mean, spread = mean_and_spread(sample)

    layer = functools.partial(random_linear, rng)
    params = (
        jnp.zeros((1, *grids.shape[1:3], _WIDTH)),
        *(layer(grids.shape[-1], _WIDTH), layer(9 * _WIDTH, _WIDTH), layer(_WIDTH, changes)),
    )
    steps = max(_MIN_STEPS, _EPOCHS * len(grids) // _BATCH_SIZE)

    def loss(params: Any, grid: Array, label: Int[Array, "batch"], keep: Array) -> Array:
        votes = Router(mean, spread, *params).votes(grid, keep)
        return optax.softmax_cross_entropy(votes, nn.one_hot(label, changes)[:, None, None]).mean()

    step, state = descent(loss, params, steps)
    odds = 1 / (changes * np.bincount(labels)[labels])
    for index in rng.choice(len(grids), (steps, _BATCH_SIZE), p=odds):  # Equal shares of each.
        keep = np.float32(rng.random((_BATCH_SIZE, 1, 1, _WIDTH)) > _DROPOUT) / (1 - _DROPOUT)
        params, state = paced(step(params, state, grids[index], labels[index], keep))
    return Router(mean, spread, *params)
