"""Convolutions that are quick to train on a CPU too.

There XLA's kernel gradient takes 1.3 to 4 times as long as this one, which is a matrix product of
shifted maps, a few images at a time so that they stay in cache. Other backends use XLA's own.
"""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.models.cpu_kernels import windows

_POSITIONS_PER_CHUNK = 4096


def conv(
    channels: int,
    size: int,
    stride: int = 1,
    *,
    train: bool,
    padded: bool = True,
    groups: int = 1,
    **options: Any,
) -> nn.Conv:
    """A square convolution, padded as PyTorch's ResNets are: "SAME" is lopsided when strided."""
    padding = size // 2 if padded else 0
    # Only in training, because a custom gradient rules out forward-mode differentiation.
    function: Callable[..., Array] = convolve if train else _pointwise if size == 1 else _plain

    def in_groups(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
        """XLA's own grouped convolution is over five times slower on a CPU."""
        pairs = zip(jnp.split(x, groups, -1), jnp.split(kernel, groups, -1), strict=True)
        return jnp.concatenate([function(*pair, stride, padding) for pair in pairs], -1)

    options |= {"feature_group_count": groups, "conv_general_dilated": in_groups}
    return nn.Conv(channels, (size, size), stride, padding, **options)


def _plain(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    size, layout = len(kernel), ("NHWC", "HWIO", "NHWC")
    height, width = ((side + 2 * padding - size) // stride + 1 for side in x.shape[1:3])
    # With no margin at all, JAX 0.10's CPU convolution takes three times as long.
    margins = [(padding, max(padding, int(size > 1)))] * 2
    y = jax.lax.conv_general_dilated(x, kernel, (stride, stride), margins, None, None, layout)
    return y[:, :height, :width]


def _pointwise(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    window = windows.Window((1, 1), (stride, stride), (1, 1), [(padding, padding)] * 2)
    return windows.convolve(x, kernel, window)


convolve = jax.custom_vjp(_plain, nondiff_argnums=(2, 3))


def _forward(x: Array, kernel: Array, stride: int, padding: int) -> tuple[Array, Any]:
    return _plain(x, kernel, stride, padding), (x, kernel)


def _backward(stride: int, padding: int, saved: Any, gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    plain = functools.partial(_plain, stride=stride, padding=padding)
    (by_input,) = jax.linear_transpose(lambda x: plain(x, kernel), x)(gradient)
    by_kernel = jax.lax.platform_dependent(
        gradient,
        cpu=functools.partial(_kernel_gradient, x, kernel, stride, padding),
        default=lambda g: jax.linear_transpose(lambda k: plain(x, k), kernel)(g)[0],
    )
    return by_input, by_kernel


convolve.defvjp(_forward, _backward)


def _kernel_gradient(x: Array, kernel: Array, stride: int, padding: int, gradient: Array) -> Array:
    (batch, height, width, _), (size, _, inputs, outputs) = gradient.shape, kernel.shape
    most = max(1, _POSITIONS_PER_CHUNK // (height * width))
    chunk = max(n for n in range(1, most + 1) if batch % n == 0)

    def shifts(maps: Array, axis: int, count: int) -> list[Array]:
        """What each of the kernel's taps along an axis sees."""
        span = (count - 1) * stride + 1
        return [jax.lax.slice_in_dim(maps, i, i + span, stride, axis) for i in range(size)]

    def pad(maps: Array, axis: int, margin: int) -> Array:
        return jnp.pad(maps, [(margin, margin) if i == axis else (0, 0) for i in range(maps.ndim)])

    def of_chunk(x: Array, gradient: Array) -> Array:
        seen = jnp.stack(shifts(pad(jnp.moveaxis(x, -1, 0), 3, padding), 3, width))
        # The vertical taps can be copies of either side, so the one with fewer values is copied.
        if stride == 1 and outputs < size * inputs:
            rows = shifts(pad(gradient, 1, size - 1 - padding), 1, x.shape[1])
            product = _product(seen, jnp.concatenate(rows[::-1], -1))
            return product.reshape(size, inputs, size, outputs).transpose(2, 0, 1, 3)
        seen = jnp.stack(shifts(pad(seen, 3, padding), 3, height))
        return _product(seen, gradient).reshape(kernel.shape)

    chunks = jax.tree.map(lambda a: a.reshape(-1, chunk, *a.shape[1:]), (x, gradient))
    zero = jnp.zeros(kernel.shape, jnp.float32)
    total, _ = jax.lax.scan(lambda total, pair: (total + of_chunk(*pair), None), zero, chunks)
    return total.astype(kernel.dtype)


def _product(seen: Array, gradient: Array) -> Array:
    """Sums over images and positions, which come last in `seen` and first in `gradient`."""
    rows = gradient.reshape(-1, gradient.shape[-1])
    return jnp.matmul(seen.reshape(-1, len(rows)), rows, preferred_element_type=jnp.float32)
