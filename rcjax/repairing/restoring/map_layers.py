"""The steps of a restorer that depend on the picture's size.

An export knows each by its name, and writes it for any size, and with a kernel for each picture.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from rcjax.core.backends import by_backend
from rcjax.models.cpu_kernels import windows

Maps = Shaped[Array, "batch height width channels"]


def convolve(x: Maps, kernel: Array, padding: int) -> Maps:
    """The backend is chosen outside `jit`, or a gradient would choose it again at every step."""
    window = windows.Window.square(len(kernel), 1, padding)

    @jax.jit
    def lens_convolution(x: Maps, kernel: Array) -> Maps:
        return windows.plain(x, kernel, window)

    on_cpu = functools.partial(windows.ungrouped, window=window)
    return by_backend(x, kernel, plain=lens_convolution, cpu=on_cpu)


@functools.partial(jax.jit, static_argnames="block")
def lens_blocks(pixels: Maps, block: int) -> Maps:
    """Space to depth, with zeros below and to the right where `block` doesn't divide a side."""
    count, height, width, channels = pixels.shape
    x = jnp.pad(pixels, [(0, 0), (0, -height % block), (0, -width % block), (0, 0)])
    down, across = x.shape[1] // block, x.shape[2] // block
    x = x.reshape(count, down, block, across, block * channels).swapaxes(2, 3)
    return x.reshape(count, down, across, -1)


@functools.partial(jax.jit, static_argnames="block")
def lens_pixels(blocks: Maps, like: Maps, block: int) -> Maps:
    """Undoes `lens_blocks(like)`."""
    count, down, across, _ = blocks.shape
    x = blocks.reshape(count, down, across, block, -1).swapaxes(2, 3)
    return x.reshape(count, down * block, across * block, -1)[:, : like.shape[1], : like.shape[2]]


@functools.partial(jax.jit, static_argnames="margin")
def lens_edges(x: Maps, margin: int) -> Maps:
    return jnp.pad(x, [(0, 0), (margin, margin), (margin, margin), (0, 0)], "edge")


@jax.jit
def lens_token_mean(x: Float[Array, "batch tokens 1"]) -> Float[Array, "batch 1 1"]:
    return x.mean(axis=1, keepdims=True)


def within(mask: Maps | None, lensed: Array, plain: Array) -> Array:
    """Takes what a lens gives only where the picture's `mask` is 1. Tokens have no mask."""
    if mask is None or lensed.ndim != 4:
        return lensed
    return plain + lens_resized(jnp.float32(mask), plain) * (lensed - plain)


@jax.jit
def lens_resized(x: Maps, like: Maps) -> Maps:
    """Samples one map at the positions of another."""
    return nearest(x, like.shape[1:3])


def nearest(x: Any, size: tuple[int, ...]) -> Any:
    rows, columns = (
        np.arange(new) * old // new for new, old in zip(size, x.shape[1:], strict=False)
    )
    return x[:, rows][:, :, columns]


@jax.jit
def gate_window(pixels: Maps) -> Maps:
    """Marks where an export brings a picture of another size to the one that the gate knows."""
    return pixels + 0
