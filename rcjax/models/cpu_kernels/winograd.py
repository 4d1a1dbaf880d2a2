"""3x3 convolutions by Winograd's F(4x4, 3x3), from Lavin and Gray (2016).

A map is cut into tiles of 4x4. In a basis of 6x6 points, a tile's convolution is one product for
each point, which makes a quarter of the multiplications.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Maps = Float[Array, "batch height width channels"]
Points = Float[Array, "36 tiles channels"]

_TILE = 4
_LEAST_CHANNELS = 64  # With fewer, the small CNN's step takes a fifth longer on AVX-512.

# Polynomials are evaluated at 0, 1, -1, 2, -2 and infinity.
_FROM_PATCH = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_FROM_KERNEL = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_TO_TILE = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
_KERNEL_TO_POINTS = np.kron(_FROM_KERNEL, _FROM_KERNEL).astype(np.float32)


def is_worthwhile(x: Maps, kernel: Array) -> bool:
    """Whether the layer is large enough to repay the change of basis, and compiling that."""
    pixels, channels = math.prod(x.shape[:-1]), kernel.shape[2:]
    if jax.export.is_symbolic_dim(pixels):  # An export's batch has any size.
        return False
    is_wide = min(channels) >= _LEAST_CHANNELS
    return is_wide and pixels >= 300 and pixels * math.prod(channels) >= 10**7


@jax.jit
def convolve(x: Maps, kernel: Array) -> Maps:
    """A 3x3 convolution with a stride and a padding of 1."""
    weights = jnp.matmul(_KERNEL_TO_POINTS, kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])
    return _to_maps(_to_points(x) @ weights, x.shape)


def _to_points(x: Maps) -> Points:
    """Each tile with the ring of pixels around it, in the basis of 6x6 points."""
    x = jnp.pad(x, [(0, 0), *((1, 1 + -side % _TILE) for side in x.shape[1:3]), (0, 0)])
    for axis in (-3, -2):
        reach = x.shape[axis] - 5
        lines = [jax.lax.slice_in_dim(x, i, i + reach, _TILE, axis) for i in range(6)]
        x = _combine(_FROM_PATCH, lines, x.ndim - 4)
    return x.reshape(36, -1, x.shape[-1])


def _to_maps(points: Points, shape: Sequence[int]) -> Maps:
    batch, height, width, _ = shape
    rows, columns = -(-height // _TILE), -(-width // _TILE)
    y = points.reshape(6, 6, batch, rows, columns, -1)
    y = _combine(_TO_TILE, jnp.unstack(y), 3)
    y = _combine(_TO_TILE, jnp.unstack(y), 4)
    return y.reshape(batch, _TILE * rows, _TILE * columns, -1)[:, :height, :width]


def _combine(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """A product with `matrix`, written out so that its zeros cost nothing."""

    def row(factors: list[int]) -> Array:
        terms = (x if a == 1 else a * x for a, x in zip(factors, parts, strict=True) if a)
        return functools.reduce(jax.lax.add, terms)

    return jnp.stack([row(factors) for factors in matrix.tolist()], axis)
