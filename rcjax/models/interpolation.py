"""Interpolation along one axis, with each library's conventions as options."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Kernel = Callable[[np.ndarray], np.ndarray]  # From distances to weights. It reaches at most 2.


def linear(distance: np.ndarray) -> np.ndarray:
    return np.maximum(0, 1 - distance)


def cubic(a: float) -> Kernel:
    """Keys's kernel. Pillow's `a` is -0.5, and PyTorch's is -0.75 unless it antialiases."""

    def kernel(d: np.ndarray) -> np.ndarray:
        near, far = ((a + 2) * d - (a + 3)) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4)
        return np.select([d <= 1, d < 2], [near, far])

    return kernel


def interpolation(
    sources: Float[np.ndarray, "new"], old: int, kernel: Kernel, width: float, *, inside: bool
) -> Float[np.ndarray, "new old"]:
    """The weight of each old value in each new one.

    Args:
      sources: where each new value lies among the old ones.
      old: the number of those.
      kernel, width: a width over 1 stretches the kernel, which antialiases.
      inside: leaves out the places beyond the ends, instead of repeating the end values there.
    """
    reach = 0 if inside else math.ceil(2 * width) + 1
    places = np.arange(-reach, old + reach)
    weights = kernel(abs(sources[:, None] - places) / width)
    weights = weights @ (places.clip(0, old - 1)[:, None] == np.arange(old))
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def along(x: Array, axis: int, weights: Float[np.ndarray, "new old"]) -> Array:
    return jnp.moveaxis(jnp.tensordot(x, weights, (axis, 1), precision="highest"), -1, axis)
