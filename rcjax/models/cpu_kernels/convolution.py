"""The square convolutions of rcjax's own networks."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.core.backends import by_backend
from rcjax.models.cpu_kernels import windows
from rcjax.models.cpu_kernels.windows import Window


def conv(
    channels: int,
    size: int,
    stride: int = 1,
    *,
    train: bool = False,
    padded: bool = True,
    groups: int = 1,
    **options: Any,
) -> nn.Conv:
    """A square convolution, padded as PyTorch's ResNets are: "SAME" is lopsided when strided.

    With `train`, a strided first layer has a quicker gradient, but no forward-mode derivative.
    """
    padding = size // 2 if padded else 0
    window = Window.square(size, stride, padding)

    def function(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
        if train and stride > 1 and groups == 1 and x.shape[-1] <= 3:
            plain = functools.partial(windows.plain, window=window)
            return by_backend(x, kernel, plain=plain, cpu=functools.partial(_stem, window=window))
        return windows.convolve(x, kernel, window, groups)

    options |= {"feature_group_count": groups, "conv_general_dilated": function}
    return nn.Conv(channels, (size, size), stride, padding, **options)


def convolve(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """The same convolution, by a kernel that is not a layer's parameter."""
    return windows.convolve(x, kernel, Window.square(len(kernel), stride, padding))


def _stem_forward(x: Array, kernel: Array, window: Window) -> tuple[Array, tuple[Array, Array]]:
    return windows.direct(x, kernel, window), (x, kernel)


def _stem_backward(window: Window, saved: Any, gradient: Array) -> tuple[Array, Array]:
    """XLA's gradient by the kernel takes over twice as long as a matrix product for each image."""
    x, kernel = saved

    def add_image(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        image, by_output = pair
        patches = jnp.moveaxis(image, -1, 0)[..., None]  # Channels first, so that rows copy whole.
        for axis in (1, 0):
            patches = jnp.concatenate(window.along(axis).shifts(patches))
        product = jnp.tensordot(patches[..., 0], by_output, preferred_element_type=jnp.float32)
        return total + product.reshape(kernel.shape), None

    by_kernel, _ = jax.lax.scan(add_image, jnp.zeros(kernel.shape), (x, gradient))
    (by_input,) = jax.linear_transpose(lambda x: windows.direct(x, kernel, window), x)(gradient)
    return by_input, by_kernel.astype(kernel.dtype)


_stem = jax.custom_vjp(windows.direct, nondiff_argnums=(2,))
_stem.defvjp(_stem_forward, _stem_backward)
