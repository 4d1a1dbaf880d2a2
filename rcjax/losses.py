"""Losses between feature maps. Each returns one float32 value per example."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def consistency_loss(
    a: Float[Array, "batch *features"], b: Float[Array, "batch *features"]
) -> Float[Array, "batch"]:
    """Half the squared distance between two views' features: RC-CNN's Eq. 9.

    >>> consistency_loss(jnp.array([[3.0, 4.0]]), jnp.zeros((1, 2))).tolist()
    [12.5]
    """
    _check_same_shape(a, b)
    difference = jnp.asarray(a, jnp.float32) - jnp.asarray(b, jnp.float32)
    return 0.5 * jnp.sum(jnp.square(difference), axis=range(1, difference.ndim))


def _check_same_shape(a: Array, b: Array) -> None:
    if a.shape != b.shape:
        raise ValueError(f"The features must have the same shape, not {a.shape} and {b.shape}.")
