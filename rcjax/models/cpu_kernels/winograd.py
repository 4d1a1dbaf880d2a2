"""3x3 convolutions by Winograd's F(4x4, 3x3), from Lavin and Gray (2016).

A map is cut into tiles of 4x4. In a basis of 6x6 points, a tile's convolution is one product for
each point, which makes a quarter of the multiplications. On a CPU that halves the time.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.core.backends import chunk_length

Maps = Float[Array, "batch height width channels"]
Points = Float[Array, "36 tiles channels"]

_TILE = 4
_VALUES_PER_CHUNK = 2**21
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
    """Otherwise changing the basis, or compiling that, costs more than it saves."""
    pixels, channels = math.prod(x.shape[:-1]), kernel.shape[2:]
    if jax.export.is_symbolic_dim(pixels):  # An export's batch has any size.
        return False
    is_wide = min(channels) >= _LEAST_CHANNELS
    return is_wide and pixels >= 300 and pixels * math.prod(channels) >= 10**7


@jax.jit
def convolve(x: Maps, kernel: Array) -> Maps:
    """With a stride and a padding of 1."""
    weights = _weights(kernel)
    y = jax.lax.map(lambda x: _to_maps(_patches(x) @ weights, x.shape), _chunks(x))
    return y.reshape(*x.shape[:-1], -1)


@jax.jit
def gradients(x: Maps, kernel: Array, gradient: Maps) -> tuple[Maps, Array]:
    """By the input and by the kernel. Both are made from the patches of `gradient`."""
    weights = _weights(kernel[::-1, ::-1].mT)

    def of_chunk(total: Array, pair: tuple[Maps, Maps]) -> tuple[Array, Maps]:
        x, gradient = pair
        patches = _patches(gradient)
        return total + _tiles(x).mT @ patches, _to_maps(patches @ weights, x.shape)

    chunks = _chunks(x)
    pairs = chunks, gradient.reshape(*chunks.shape[:-1], -1)
    total, by_input = jax.lax.scan(of_chunk, jnp.zeros_like(weights.mT), pairs)
    by_kernel = jnp.matmul(_KERNEL_TO_POINTS.T[::-1], total.reshape(36, -1))
    return by_input.reshape(x.shape), by_kernel.reshape(kernel.shape)


def _chunks(x: Maps) -> Array:
    """A few images at a time, so that their points stay in the cache."""
    return x.reshape(
        -1, chunk_length(len(x), _VALUES_PER_CHUNK // math.prod(x.shape[1:])), *x.shape[1:]
    )


def _weights(kernel: Array) -> Array:
    return jnp.matmul(_KERNEL_TO_POINTS, kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])


def _patches(x: Maps) -> Points:
    """Each tile with the ring of pixels around it."""
    return _to_points(x, _FROM_PATCH, margin=1)


def _tiles(x: Maps) -> Points:
    return _to_points(x, _TO_TILE.T, margin=0)


def _to_points(x: Maps, matrix: np.ndarray, margin: int) -> Points:
    x = jnp.pad(x, [(0, 0), *((margin, margin + -side % _TILE) for side in x.shape[1:3]), (0, 0)])
    for axis in (-3, -2):
        reach = x.shape[axis] - matrix.shape[1] + 1
        lines = [jax.lax.slice_in_dim(x, i, i + reach, _TILE, axis) for i in range(matrix.shape[1])]
        x = _combine(matrix, lines, x.ndim - 4)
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
