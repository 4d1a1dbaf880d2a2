"""The training step: one pure function, run on every device."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from rcjax.core import parallel
from rcjax.core.backends import RUN_ONCE
from rcjax.hosts.predictor import Apply
from rcjax.training.variables import overlaid

Variables = dict[str, Any]  # Flax collections. The optimiser updates "params" alone.
Metrics = dict[str, Array]


class Loss(NamedTuple):
    """A method's verdict on a batch.

    Attributes:
      total: the loss to minimise, per example.
      terms: values to log, per example.
      updates: collections that the forward pass changed, such as "batch_stats".
    """

    total: Array
    terms: Metrics
    updates: Variables


class Method(NamedTuple):
    """A way to train, as three pure functions.

    Attributes:
      init: key -> variables.
      loss: (variables, frozen, batch, key) -> Loss, on one device's share of the batch. The key
        is the step's, and the same on every device: fold `batch.index` in for an example's own.
      predict: ({**variables, **frozen}, pixels) -> Output.
    """

    init: Callable[[Array], Variables]
    loss: Callable[[Variables, Variables, Any, Array], Loss]
    predict: Apply


class TrainState(NamedTuple):
    """Everything that a step changes."""

    step: Array
    variables: Variables
    optimizer_state: optax.OptState


def initial_state(
    method: Method,
    optimizer: optax.GradientTransformation,
    seed: int,
    given: Variables | None = None,
) -> TrainState:
    """The variables that are `given` take the place of the method's random ones."""

    @functools.partial(jax.jit, **RUN_ONCE)
    def init(key: Array, given: Variables | None) -> TrainState:
        variables = overlaid(method.init(key), given) if given else method.init(key)
        return TrainState(jnp.zeros((), jnp.int32), variables, optimizer.init(variables["params"]))

    return init(_keys(seed)[0], given)


def step_key(seed: int, step: int | Array) -> Array:
    return jax.random.fold_in(_keys(seed)[1], step)


def _keys(seed: int) -> Array:
    """One key to initialise with, and one to train with."""
    return jax.random.split(jax.random.key(seed))


def make_step(
    method: Method,
    optimizer: optax.GradientTransformation,
    seed: int,
    devices: parallel.Devices = None,
) -> Callable[[TrainState, Variables, Any], tuple[TrainState, Metrics]]:
    """Compiles (state, frozen, batch) -> (state, metrics). The state passed in is used up.

    `frozen` is outside both the gradient and the optimiser, so nothing can change it.
    """

    def step(state: TrainState, frozen: Variables, batch: Any) -> tuple[TrainState, Metrics]:
        key = step_key(seed, state.step)

        def objective(params: Any) -> tuple[Array, Loss]:
            loss = method.loss({**state.variables, "params": params}, frozen, batch, key)
            return loss.total.mean(), loss

        params = state.variables["params"]
        gradients, loss = jax.grad(objective, has_aux=True)(params)
        metrics = jax.tree.map(jnp.mean, {"loss": loss.total, **loss.terms})
        gradients, metrics = jax.lax.pmean((gradients, metrics), parallel.AXIS)
        updates, optimizer_state = optimizer.update(gradients, state.optimizer_state, params)
        params = optax.apply_updates(params, updates)
        variables = {**state.variables, **loss.updates, "params": params}
        return TrainState(state.step + 1, variables, optimizer_state), metrics

    return parallel.over_batch(step, donate=True, devices=devices)
