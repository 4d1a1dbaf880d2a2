"""Pooling, with channels last.

On a CPU it combines shifted copies of the map, one axis at a time. XLA's own gradient of a
max-pool scatters, and takes about six times as long.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.core.backends import by_backend
from rcjax.models.cpu_kernels.windows import Window

_MAX_SHIFTS = 10  # More would be slow to compile.


def max_pool(x: Array, size: int, padding: int = 0) -> Array:
    """`nn.max_pool` with a square window and a stride of 2."""
    return pool(x, Window.square(size, 2, padding), largest=True)


def pool(x: Array, window: Window, *, largest: bool) -> Array:
    """The largest value in each window, or their sum."""
    fill, join = (-np.inf, jax.lax.max) if largest else (0.0, jax.lax.add)

    def plain(x: Array) -> Array:
        size, strides, dilations = ((1, *each, 1) for each in window[:3])
        margins = (0, 0), *window.margins, (0, 0)
        return jax.lax.reduce_window(x, fill, join, size, strides, margins, None, dilations)

    def by_shifts(x: Array) -> Array:
        for axis in reversed(range(len(window.size))):
            x = functools.reduce(_larger if largest else join, window.along(axis).shifts(x, fill))
        return x

    return plain(x) if sum(window.size) > _MAX_SHIFTS else by_backend(x, plain=plain, cpu=by_shifts)


def _larger(first: Array, second: Array) -> Array:
    """`jnp.maximum`, except that the first of a tie gets the whole gradient, as in XLA's pool."""
    return jnp.where((second > first) | jnp.isnan(second), second, first)
