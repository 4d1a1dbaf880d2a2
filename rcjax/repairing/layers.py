"""What the small networks of a repair share."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from rcjax.repairing.parts import Bound

KERNEL_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "normal")

Dense = functools.partial(nn.Dense, kernel_init=KERNEL_INIT)


class Standardise(nn.Module):
    """Scales each channel by the mean and spread of the sample that it was initialised on."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x, axes = x.astype(jnp.float32), range(x.ndim - 1)

        def spread() -> Array:
            each = x.std(axes, keepdims=True)
            return each + 0.01 * each.mean() + 1e-12  # A channel may be dead.

        mean = self.variable("constants", "mean", lambda: x.mean(axes, keepdims=True))
        return (x - mean.value) / self.variable("constants", "spread", spread).value


def with_dropout(module: Bound, keys: Array, *inputs: Array) -> Float[Array, "batch ..."]:
    """A module's output in training. Each example has its own masks, on any number of devices."""

    def one(key: Array, *example: Array) -> Any:
        return module(*(x[None] for x in example), train=True, rngs={"dropout": key})[0]

    return jax.vmap(one)(keys, *inputs)


def one_cycle_adamw(steps: int, rate: float, decay: float) -> optax.GradientTransformation:
    return optax.adamw(optax.cosine_onecycle_schedule(steps, rate, 0.15), weight_decay=decay)
