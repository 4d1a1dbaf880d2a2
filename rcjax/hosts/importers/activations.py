"""Finds out whether a model ends in a softmax or in sigmoids, so that neither is applied twice."""

from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.hosts.tasks import LABELS, Task

Activation = Literal["softmax", "sigmoid"]

TINY = 1e-30  # Stands in for a probability of 0, which has no logit.
_EXAGGERATION = 30


def activation_of(
    run: Callable[[np.ndarray], np.ndarray], inputs: np.ndarray, outputs: np.ndarray
) -> Activation | None:
    """From a model's `outputs` for some normalised `inputs`, with a row for each.

    Small logits may lie between 0 and 1 too, but they don't stay there on exaggerated inputs.
    """
    if outputs.min() < 0 or not 0 < outputs.max() <= 1:
        return None
    if outputs.shape[1] > 1 and np.allclose(outputs.sum(axis=1), 1, atol=5e-3):
        return "softmax"
    with np.errstate(all="ignore"):
        extremes = np.stack([run(sign * _EXAGGERATION * inputs) for sign in (1, -1)])
    return None if ((extremes < 0) | (extremes > 1)).any() else "sigmoid"


def as_logits(probabilities: Float[Array, "batch outputs"], task: Task) -> Array:
    """Those from which the task makes these very probabilities."""
    yes, no = (jnp.log(jnp.maximum(x, TINY)) for x in (probabilities, 1 - probabilities))
    return yes - no if task is LABELS or probabilities.shape[1] == 1 else yes
