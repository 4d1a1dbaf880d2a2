"""The papers' optimisers and schedules, composed from optax."""

from typing import Any

import jax
import optax


def step_decay(learning_rate: float, every: int, factor: float) -> optax.Schedule:
    """Multiplies the rate by `factor` after each `every` steps."""
    return optax.exponential_decay(learning_rate, every, factor, staircase=True)


def caffe_sgd(
    schedule: optax.Schedule, *, momentum: float, weight_decay: float, bias_rate: float
) -> optax.GradientTransformation:
    """SGD as Caffe does it: v = momentum * v - rate * (gradient + weight_decay * weight).

    Biases learn at `bias_rate` times the rate, and only kernels decay.
    """
    return optax.chain(
        optax.add_decayed_weights(weight_decay, mask=_kernels),
        optax.masked(optax.scale(bias_rate), _biases),
        optax.scale_by_learning_rate(schedule),
        optax.trace(momentum),
    )


def adam(schedule: optax.Schedule, *, weight_decay: float) -> optax.GradientTransformation:
    """Adam, with decoupled decay of the kernels."""
    return optax.adamw(schedule, weight_decay=weight_decay, mask=_kernels)


def _kernels(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)


def _biases(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "bias", params)
