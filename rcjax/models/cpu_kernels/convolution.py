"""The square convolutions of rcjax's own networks, which are quick to train on a CPU too."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.core.backends import by_backend
from rcjax.models.cpu_kernels import windows, winograd
from rcjax.models.cpu_kernels.kernel_gradient import kernel_gradient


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

    def function(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
        if train:  # Only then, because a custom gradient rules out forward-mode differentiation.
            return convolve(x, kernel, stride, padding, groups)
        return windows.convolve(x, kernel, _window(kernel, stride, padding), groups)

    options |= {"feature_group_count": groups, "conv_general_dilated": function}
    return nn.Conv(channels, (size, size), stride, padding, **options)


def convolve(x: Array, kernel: Array, stride: int, padding: int, groups: int = 1) -> Array:
    """For training. On a CPU it has gradients of its own."""
    window = _window(kernel, stride, padding)

    def in_groups(x: Array, kernel: Array) -> Array:
        """XLA's own grouped convolution is over five times slower on a CPU."""
        pairs = zip(jnp.split(x, groups, -1), jnp.split(kernel, groups, -1), strict=True)
        return jnp.concatenate([_for_training(*pair, window) for pair in pairs], -1)

    plain = functools.partial(windows.plain, window=window, groups=groups)
    return by_backend(x, kernel, plain=plain, cpu=in_groups)


def _window(kernel: Array, stride: int, padding: int) -> windows.Window:
    return windows.Window(kernel.shape[:2], (stride, stride), (1, 1), ((padding, padding),) * 2)


def _forward(x: Array, kernel: Array, window: windows.Window) -> tuple[Array, Any]:
    return windows.ungrouped(x, kernel, window), (x, kernel)


def _backward(window: windows.Window, saved: Any, gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    if windows.suits_winograd(x, kernel, window):
        return winograd.gradients(x, kernel, gradient)
    (by_input,) = jax.linear_transpose(lambda x: windows.direct(x, kernel, window), x)(gradient)
    return by_input, kernel_gradient(x, kernel, window.strides[0], window.margins[0][0], gradient)


_for_training = jax.custom_vjp(windows.ungrouped, nondiff_argnums=(2,))
_for_training.defvjp(_forward, _backward)
