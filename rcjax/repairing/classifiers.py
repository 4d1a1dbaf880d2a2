"""What a router and a guide's head share: both are small classifiers of a network's features."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

_RATE, _DECAY = 3e-3, 0.05

Step = Callable[..., tuple[Any, optax.OptState]]


def mean_and_spread(sample: Float[np.ndarray, "_ _ _ channels"]) -> tuple[Any, Any]:
    """Of each channel, to standardise a classifier's input by."""
    mean, spread = (f(sample, axis=(0, 1, 2), keepdims=True) for f in (np.mean, np.std))
    spread += 0.01 * spread.mean() + 1e-12  # A channel may be dead.
    return mean, spread


def descent(loss: Callable[..., Array], params: Any, steps: int) -> tuple[Step, optax.OptState]:
    """A compiled step of AdamW on `loss(params, *batch)`, and the optimiser's first state."""
    optimizer = optax.adamw(optax.cosine_onecycle_schedule(steps, _RATE, 0.15), weight_decay=_DECAY)

    @jax.jit
    def step(params: Any, state: optax.OptState, *batch: Any) -> tuple[Any, optax.OptState]:
        updates, state = optimizer.update(jax.grad(loss)(params, *batch), state, params)
        return optax.apply_updates(params, updates), state

    return step, optimizer.init(params)
