"""The papers' optimisers and schedules, composed from optax."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax


def warmed_up(schedule: optax.Schedule, steps: float) -> optax.Schedule:
    """The schedule, scaled by a factor that rises linearly to 1 over the first `steps`."""
    return lambda step: schedule(step) * jnp.minimum(1, (step + 1) / steps)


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


def ranger(
    schedule: optax.Schedule, *rescaling: optax.GradientTransformation, weight_decay: float
) -> optax.GradientTransformation:
    """RAdam with decoupled decay of the kernels and any `rescaling`, inside Lookahead."""
    radam = optax.chain(
        optax.scale_by_radam(b1=0.95, b2=0.999, eps=1e-5, threshold=5.0),
        optax.add_decayed_weights(weight_decay, mask=_kernels),
        optax.scale_by_learning_rate(schedule),
        *rescaling,
    )
    return _with_slow_weights_inside(optax.lookahead(radam, sync_period=6, slow_step_size=0.5))


class _LookaheadState(NamedTuple):
    slow: optax.Params
    inner: optax.OptState


def _with_slow_weights_inside(lookahead: Any) -> optax.GradientTransformation:
    """optax's Lookahead wants a pair of parameters. This one takes the fast weights alone."""

    def init(params: Any) -> _LookaheadState:
        return _LookaheadState(params, lookahead.init(optax.LookaheadParams.init_synced(params)))

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, _LookaheadState]:
        pair = optax.LookaheadParams(fast=params, slow=state.slow)
        updates, inner = lookahead.update(gradients, state.inner, pair)
        return updates.fast, _LookaheadState(optax.apply_updates(state.slow, updates.slow), inner)

    return optax.GradientTransformation(init, update)


def _kernels(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)


def _biases(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "bias", params)
