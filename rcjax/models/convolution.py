"""Convolutions, with gradients that are quick on every supported JAX.

Before JAX 0.12, XLA's CPU kernel gradient takes up to 15 times as long as the forward pass.
Multiplying image patches by the output's gradient, a few images at a time so that the patches
stay in cache, costs about one forward pass. Other backends and later versions use XLA's own.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

_PATCHES_PER_CHUNK = 2048


def conv(channels: int, size: int, stride: int = 1, *, train: bool, **options: Any) -> nn.Conv:
    """A square convolution, padded as PyTorch's ResNets are: "SAME" is lopsided when strided."""
    # Only in training, because a custom gradient rules out forward-mode differentiation.
    if train and size > 1 and jax.__version_info__ < (0, 12):
        options["conv_general_dilated"] = lambda x, kernel, *_, **__: convolve(x, kernel, stride)
    return nn.Conv(channels, (size, size), stride, padding=size // 2, **options)


def in_groups(
    x: Array, kernel: Array, *args: Any, feature_group_count: int, **kwargs: Any
) -> Array:
    """A grouped convolution, one group at a time. XLA's own is over five times slower on a CPU."""
    groups = (jnp.split(array, feature_group_count, axis=-1) for array in (x, kernel))
    pairs = zip(*groups, strict=True)
    return jnp.concatenate([jax.lax.conv_general_dilated(*p, *args, **kwargs) for p in pairs], -1)


def _plain(x: Array, kernel: Array, stride: int) -> Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, None, None, layout)


convolve = jax.custom_vjp(_plain, nondiff_argnums=(2,))


def _forward(x: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    return _plain(x, kernel, stride), (x, kernel)


def _backward(stride: int, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    (by_input,) = jax.linear_transpose(lambda x: _plain(x, kernel, stride), x)(gradient)
    by_kernel = jax.lax.platform_dependent(
        gradient,
        cpu=functools.partial(_kernel_gradient, x, kernel, stride),
        default=lambda g: jax.linear_transpose(lambda k: _plain(x, k, stride), kernel)(g)[0],
    )
    return by_input, by_kernel


convolve.defvjp(_forward, _backward)


def _kernel_gradient(x: Array, kernel: Array, stride: int, gradient: Array) -> Array:
    (batch, height, width, _), size = x.shape, len(kernel)
    most = max(1, _PATCHES_PER_CHUNK // (gradient.shape[1] * gradient.shape[2]))
    chunk = max(n for n in range(1, most + 1) if batch % n == 0)

    def add_chunk(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        padded = jnp.pad(pair[0], ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
        taps = [
            padded[:, i : i + height : stride, j : j + width : stride]
            for i in range(size)
            for j in range(size)
        ]
        patches = jnp.concatenate(taps, axis=-1).reshape(-1, len(total))
        rows = pair[1].reshape(len(patches), -1)
        return total + jnp.matmul(patches.T, rows, preferred_element_type=jnp.float32), None

    chunks = jax.tree.map(lambda a: a.reshape(-1, chunk, *a.shape[1:]), (x, gradient))
    zero = jnp.zeros(kernel.shape, jnp.float32).reshape(-1, kernel.shape[-1])
    return jax.lax.scan(add_chunk, zero, chunks)[0].reshape(kernel.shape).astype(kernel.dtype)
