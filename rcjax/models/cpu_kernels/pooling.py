"""Max-pooling with a stride of 2, which is quick on a CPU too.

There XLA's gradient sorts out indices and scatters, and takes seven times as long as this one.
"""

import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.core.backends import by_backend


def max_pool(x: Array, size: int, *, train: bool, padding: int = 0) -> Array:
    """Equals `nn.max_pool`, and so does its gradient."""

    def on_cpu(x: Array) -> Array:
        margins = ((0, 0), (padding, padding), (padding, padding), (0, 0))
        x = jnp.pad(x, margins, constant_values=-jnp.inf)
        # Only in training, because a custom gradient rules out forward-mode differentiation.
        return (_pool_for_training if train else _pool)(x, size, x.shape)

    def plain(x: Array) -> Array:
        return nn.max_pool(x, (size, size), (2, 2), ((padding, padding),) * 2)

    return by_backend(x, plain=plain, cpu=on_cpu)


def _taps(x: Array, size: int) -> list[Array]:
    """Each place in the window, row by row, as a map of the output's shape."""
    height, width = (side - size + 1 for side in x.shape[1:3])
    places = itertools.product(range(size), repeat=2)
    return [x[:, i : i + height : 2, j : j + width : 2] for i, j in places]


def _pool(x: Array, size: int, shape: tuple[int, ...]) -> Array:
    return functools.reduce(jnp.maximum, _taps(x, size))


def _forward(x: Array, size: int, shape: tuple[int, ...]) -> tuple[Array, Array]:
    pooled = _pool(x, size, shape)
    winner = jnp.zeros(pooled.shape, jnp.int8)
    for place, tap in reversed(list(enumerate(_taps(x, size)))):
        winner = jnp.where(tap == pooled, place, winner)
    return pooled, winner


def _backward(size: int, shape: tuple[int, ...], winner: Array, gradient: Array) -> tuple[Array]:
    """Each 2x2 cell of the input collects from the windows that cover it."""
    batch, height, width, channels = shape
    rows, columns = (height + 1) // 2, (width + 1) // 2

    def over_cells(x: Array, down: int, right: int) -> Array:
        margins = (down, rows - x.shape[1] - down), (right, columns - x.shape[2] - right)
        return jnp.pad(x, ((0, 0), *margins, (0, 0)))[:, :, None, :, None]

    total = jnp.zeros((batch, rows, 2, columns, 2, channels), gradient.dtype)
    for down, right in itertools.product(range((size + 1) // 2), repeat=2):
        i = 2 * down + jnp.arange(2, dtype=jnp.int8).reshape(1, 1, 2, 1, 1, 1)
        j = 2 * right + jnp.arange(2, dtype=jnp.int8).reshape(1, 1, 1, 1, 2, 1)
        won = over_cells(winner, down, right) == jnp.where(j < size, i * size + j, -1)
        total += jnp.where(won, over_cells(gradient, down, right), 0)
    return (total.reshape(batch, 2 * rows, 2 * columns, channels)[:, :height, :width],)


_pool_for_training = jax.custom_vjp(_pool, nondiff_argnums=(1, 2))
_pool_for_training.defvjp(_forward, _backward)
