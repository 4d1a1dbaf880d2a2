"""Tells from the pixels alone which stack a picture needs, at a small fraction of a pass."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from rcjax.repairing.ridge import Linear, random_linear
from rcjax.repairing.stacks.textures import Textures, textures

_WIDTH, _DROPOUT = 48, 0.3
_STEPS, _BATCH_SIZE, _RATE, _DECAY = 1500, 64, 1e-2, 0.1


class Layers(NamedTuple):
    """Two layers see each cell by itself, and two the mean and the most over the cells."""

    position: Float[Array, "1 cells width"]
    first: Linear
    second: Linear
    joint: Linear
    last: Linear

    def __call__(self, x: Textures, keep: Array | float = 1.0) -> Float[Array, "batch choices"]:
        x = keep * nn.relu(self.second(nn.relu(self.first(x) + self.position)))
        pooled = x.mean(axis=1) / jnp.mean(keep), x.max(axis=1)  # One sharp cell rules out blur.
        return self.last(nn.relu(self.joint(jnp.concatenate(pooled, axis=-1))))


class Sorter(NamedTuple):
    """Its first choice is no stack.

    Attributes:
      mean, spread: of each measure of texture.
      layers: give the logit of each choice.
      thresholds: for each stack, the log-odds of a change above which it is used.
    """

    mean: Float[Array, "1 1 measures"]
    spread: Float[Array, "1 1 measures"]
    layers: Layers
    thresholds: Float[Array, "stacks"]

    @jax.jit
    def __call__(self, pixels: Array) -> Int[Array, "batch"]:
        return self.choose(textures(pixels))

    def choose(self, seen: Textures) -> Int[Array, "batch"]:
        best, odds = self.weigh(seen)
        return jnp.where(odds > self.thresholds[best], 1 + best, 0)

    @jax.jit
    def weigh(self, seen: Textures) -> tuple[Int[Array, "batch"], Float[Array, "batch"]]:
        """The likeliest stack, counted from 0, and the log-odds that any is needed."""
        logits = self.layers((seen - self.mean) / self.spread)
        return logits[:, 1:].argmax(axis=1), nn.logsumexp(logits[:, 1:], axis=1) - logits[:, 0]


def train_sorter(seen: np.ndarray, labels: np.ndarray, stacks: int, seed: int) -> Sorter:
    """Half of each batch is pictures that need no stack, and the stacks share the rest."""
    rng = np.random.default_rng(seed)
    mean, spread = (f(seen, axis=(0, 1), keepdims=True) for f in (np.mean, np.std))
    spread += 1e-3
    layer = functools.partial(random_linear, rng)
    layers = Layers(
        jnp.zeros((1, seen.shape[1], _WIDTH)),
        *(layer(seen.shape[2], _WIDTH), layer(_WIDTH, _WIDTH), layer(2 * _WIDTH, _WIDTH)),
        layer(_WIDTH, 1 + stacks),
    )
    odds = np.where(labels, 1, stacks) / np.bincount(labels)[labels]
    batches = rng.choice(len(seen), (_STEPS, _BATCH_SIZE), p=odds / odds.sum())
    layers = _trained(layers, (seen - mean) / spread, labels, batches, jax.random.key(seed))
    return Sorter(jnp.asarray(mean), jnp.asarray(spread), layers, jnp.zeros(stacks))


@jax.jit
def _trained(layers: Layers, seen: Textures, labels: Array, batches: Array, key: Array) -> Layers:
    schedule = optax.cosine_onecycle_schedule(len(batches), _RATE, 0.15)
    optimizer = optax.adamw(schedule, weight_decay=_DECAY)

    def loss(layers: Layers, batch: Array, key: Array) -> Array:
        keep = jax.random.uniform(key, (len(batch), seen.shape[1], 1)) > _DROPOUT
        logits = layers(seen[batch], keep)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels[batch]).mean()

    def step(carry: tuple[Any, Any], inputs: tuple[Array, Array]) -> tuple[tuple[Any, Any], None]:
        updates, state = optimizer.update(jax.grad(loss)(carry[0], *inputs), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    steps = batches, jax.random.split(key, len(batches))
    return jax.lax.scan(step, (layers, optimizer.init(layers)), steps)[0][0]
