"""Losses between feature maps. Each returns one float32 value per example."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def consistency_loss(
    a: Float[Array, "batch *features"], b: Float[Array, "batch *features"]
) -> Float[Array, "batch"]:
    """Half the squared distance between two views' features: RC-CNN's Eq. 9.

    Args:
      a, b: one layer's output for two views of the same images, each [batch, ...].

    Returns:
      The loss of each image, summed over its features, as float32 [batch].

    >>> consistency_loss(jnp.array([[3.0, 4.0]]), jnp.zeros((1, 2))).tolist()
    [12.5]
    """
    _check_same_shape(a, b)
    difference = jnp.asarray(a, jnp.float32) - jnp.asarray(b, jnp.float32)
    return 0.5 * jnp.sum(jnp.square(difference), axis=range(1, difference.ndim))


def tac_loss(
    target: Float[Array, "batch height width channels"],
    output: Float[Array, "batch height width channels"],
    *,
    k: int = 6,
    overshoot: float = 0.2,
) -> Float[Array, "batch"]:
    """The Top-K Activation Contrast loss: Feature Lenses' Eq. 5.

    In each channel of each image, let P and Q be the `k` highest and the `k` lowest positions of
    the target X, and R the `k` highest of the output Y. With r = ReLU, the loss is the sum over
    channels of

        sum_P r(X - Y) + sum_Q r(Y - X)
            + overshoot * (sum_P r(Y - X) + sum_Q r(X - Y) + sum_R r(Y - X))

    Take both maps before their ReLU, or Q means little.

    Args:
      target: the feature maps to aim for, [batch, height, width, channels]. They get no gradient.
      output: the feature maps that are being learned, of the same shape.
      k: how many positions of each channel count, at each end. It is at most height * width.
      overshoot: the weight of an error that goes past the target, against 1 for falling short.

    Returns:
      The loss of each image, as float32 [batch].

    >>> target = jnp.array([3.0, 1.0, 0.0, -2.0]).reshape(1, 2, 2, 1)
    >>> tac_loss(target, jnp.zeros_like(target), k=1).tolist()
    [5.0]
    """
    _check_same_shape(target, output)
    if target.ndim != 4 or not 1 <= k <= target.shape[1] * target.shape[2]:
        raise ValueError(
            f"tac_loss takes NHWC maps with at least k positions. Got {target.shape} and k={k}."
        )
    x, y = (
        jnp.asarray(maps, jnp.float32).reshape(len(maps), -1, maps.shape[-1])
        for maps in (jax.lax.stop_gradient(target), output)
    )
    p, q, r = _is_top_k(x, k), _is_top_k(-x, k), _is_top_k(y, k)
    # The loss is linear on each side of X, so one array of slopes serves it and its gradient.
    if_too_high, if_too_low = q + overshoot * p + overshoot * r, p + overshoot * q
    slope = (y > x) * if_too_high - (y < x) * if_too_low
    return jnp.sum(slope * (y - x), axis=(1, 2))


def mse_loss(target: Array, output: Array) -> Float[Array, "batch"]:
    """Each channel's mean squared error, summed over channels as TAC is."""
    return jnp.square(output - target).mean(axis=(1, 2), dtype=jnp.float32).sum(axis=-1)


def mae_loss(target: Array, output: Array) -> Float[Array, "batch"]:
    """Each channel's mean absolute error, summed over channels as TAC is."""
    return jnp.abs(output - target).mean(axis=(1, 2), dtype=jnp.float32).sum(axis=-1)


def _is_top_k(maps: Float[Array, "batch positions channels"], k: int) -> Bool[Array, "..."]:
    """Marks each channel's `k` highest positions. As a mask, they need no scatter in a gradient."""
    batch, positions, channels = maps.shape
    rows = jax.lax.stop_gradient(maps).swapaxes(1, 2).reshape(-1, positions)
    chosen = jax.lax.top_k(rows, k)[1].reshape(batch, 1, channels, k)
    position = jnp.arange(positions).reshape(1, -1, 1)
    return functools.reduce(jnp.logical_or, (chosen[..., i] == position for i in range(k)))


def _check_same_shape(a: Array, b: Array) -> None:
    if a.shape != b.shape:
        raise ValueError(f"The features must have the same shape, not {a.shape} and {b.shape}.")
