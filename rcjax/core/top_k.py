"""Which positions of each channel are its k highest."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rcjax.core.backends import by_backend, chunk_length

_MAX_SCANNED_K = 32  # A scan's time grows with k, and `top_k`'s hardly does.
_VALUES_PER_CHUNK = 2**19
_UNROLL = 7


def is_top_k(
    maps: Float[Array, "batch positions channels"], k: int
) -> Bool[Array, "batch positions channels"]:
    """The positions that `jax.lax.top_k` gives, as a mask, so that a gradient needs no scatter."""
    plain, scanned = (functools.partial(f, k=k) for f in (_by_top_k, _by_scanning))
    maps = jax.lax.stop_gradient(maps)
    return by_backend(maps, plain=plain, cpu=scanned) if k <= _MAX_SCANNED_K else plain(maps)


def _by_top_k(maps: Array, k: int) -> Array:
    batch, positions, channels = maps.shape
    rows = maps.swapaxes(1, 2).reshape(-1, positions)
    chosen = jax.lax.top_k(rows, k)[1].reshape(batch, 1, channels, k)
    position = jnp.arange(positions).reshape(1, -1, 1)
    return functools.reduce(jnp.logical_or, (chosen[..., i] == position for i in range(k)))


def _by_scanning(maps: Array, k: int) -> Array:
    """On a CPU `top_k` sorts one channel at a time. This takes all the channels of a few images."""
    images = chunk_length(len(maps), _VALUES_PER_CHUNK // math.prod(maps.shape[1:]))
    chunks = _in_total_order(maps).reshape(-1, images, *maps.shape[1:])
    return jax.lax.map(functools.partial(_scan, k=k), chunks).reshape(maps.shape)


def _scan(values: Int[Array, "images positions channels"], k: int) -> Array:
    positions = values.shape[1]

    def insert(position: Array, best: list[Array]) -> list[Array]:
        """A step of an insertion sort that keeps the k highest."""
        value = jax.lax.dynamic_slice_in_dim(values, position, 1, axis=1)
        rivals = [value, *(jnp.minimum(higher, value) for higher in best[:-1])]
        return list(map(jnp.maximum, best, rivals))

    lowest = jnp.full_like(values[:, :1], jnp.iinfo(jnp.int32).min)
    best = jax.lax.fori_loop(0, positions, insert, [lowest] * k, unroll=_UNROLL)
    kth = best[-1]

    def admit(position: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Of the values that tie with the kth, the earliest get the places that are left."""
        left, end = state
        ties = jax.lax.dynamic_slice_in_dim(values, position, 1, axis=1) == kth
        return left - ties, end + (left > 0)

    left = jnp.asarray(sum(value == kth for value in best), jnp.int32)
    _, end = jax.lax.fori_loop(0, positions, admit, (left, jnp.zeros_like(left)), unroll=_UNROLL)
    return (values > kth) | ((values == kth) & (jnp.arange(positions).reshape(1, -1, 1) < end))


def _in_total_order(x: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """Integers that sort as `top_k` sorts floats: -0 is below 0, and NaN is beyond infinity."""
    bits = jax.lax.bitcast_convert_type(x, jnp.int32)
    return jnp.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
