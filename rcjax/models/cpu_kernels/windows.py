"""Any convolution, with channels last.

On a CPU, XLA's grouped convolutions are several times slower than the forms here, and its 1x1
convolutions slower than matrix products. Other backends, and an export, use XLA's own.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.core.backends import by_backend
from rcjax.models.cpu_kernels import winograd

_MERGED_CHANNELS = 32  # Narrower groups leave most of a vector register idle.
_WIDE, _FEW_POSITIONS = 512, 1024  # Channels, and positions in a whole batch.


class Window(NamedTuple):
    """A sliding window. Each field has an entry per spatial axis; a margin is (before, after)."""

    size: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    margins: Sequence[tuple[int, int]]

    @classmethod
    def square(cls, size: int, stride: int, padding: int) -> "Window":
        return cls((size, size), (stride, stride), (1, 1), ((padding, padding),) * 2)

    def along(self, axis: int) -> "Window":
        """The window that acts on one axis alone."""
        axes = [(1, 1, 1, (0, 0))] * len(self.size)
        axes[axis] = self.size[axis], self.strides[axis], self.dilations[axis], self.margins[axis]
        return Window(*zip(*axes, strict=True))

    @property
    def spans(self) -> list[int]:
        return [(n - 1) * step + 1 for n, step in zip(self.size, self.dilations, strict=True)]

    def shifts(self, x: Array, fill: float = 0) -> list[Array]:
        """What each place in the window sees, row by row."""
        if np.any(self.margins):
            margins = [(*margin, 0) for margin in ((0, 0), *self.margins, (0, 0))]
            # Without the barrier, XLA would compute `x` again for each place.
            x = jax.lax.optimization_barrier(jax.lax.pad(x, x.dtype.type(fill), margins))
        reach = np.subtract(x.shape[1:-1], self.spans) + 1
        strides = 1, *self.strides, 1
        return [
            jax.lax.slice(x, (0, *start, 0), (len(x), *(start + reach), x.shape[-1]), strides)
            for start in itertools.product(
                *map(range, [0] * len(reach), self.spans, self.dilations)
            )
        ]


def convolve(x: Array, kernel: Array, window: Window, groups: int = 1) -> Array:
    """`kernel` is [*window.size, input channels of a group, output channels]."""
    usual = functools.partial(plain, window=window, groups=groups)
    if x.shape[-1] != groups * kernel.shape[-2]:
        return usual(x, kernel)  # It reports the channels that don't match.
    on_cpu = ungrouped if groups == 1 else _depthwise if kernel.shape[-2] == 1 else _grouped
    return by_backend(x, kernel, plain=usual, cpu=functools.partial(on_cpu, window=window))


def plain(x: Array, kernel: Array, window: Window, groups: int = 1) -> Array:
    """XLA's own convolution."""
    axes = "".join(map(str, range(x.ndim - 2)))
    layout = f"N{axes}C", f"{axes}IO", f"N{axes}C"
    return jax.lax.conv_general_dilated(
        x, kernel, window.strides, window.margins, None, window.dilations, layout, groups
    )


def ungrouped(x: Array, kernel: Array, window: Window) -> Array:
    """The quickest form of a convolution with one group."""
    if math.prod(window.size) == 1 or _is_mostly_weights(x, kernel):
        return _as_product(x, kernel, window)
    if suits_winograd(x, kernel, window):
        return winograd.convolve(x, kernel)
    return direct(x, kernel, window)


def _is_mostly_weights(x: Array, kernel: Array) -> bool:
    """Winograd's method would save a little, but take four times the weights in scratch memory."""
    positions = math.prod(x.shape[:-1])
    is_few = not jax.export.is_symbolic_dim(positions) and positions < _FEW_POSITIONS
    return is_few and kernel.shape[-1] >= _WIDE and math.prod(kernel.shape[:-2]) <= 9


def suits_winograd(x: Array, kernel: Array, window: Window) -> bool:
    fits = [np.ravel(field).tolist() for field in window] == [[3, 3], [1, 1], [1, 1], [1] * 4]
    return fits and x.dtype == jnp.float32 and winograd.is_worthwhile(x, kernel)


def direct(x: Array, kernel: Array, window: Window) -> Array:
    """XLA's convolution, given a margin if it has none: without one it takes thrice as long."""
    if np.any(window.margins) or math.prod(window.size) == 1:
        return plain(x, kernel, window)
    shape = jax.eval_shape(functools.partial(plain, window=window), x, kernel).shape
    y = plain(x, kernel, window._replace(margins=[(0, 1)] * len(window.size)))
    return jax.lax.slice(y, [0] * y.ndim, shape)


def _as_product(x: Array, kernel: Array, window: Window) -> Array:
    x = jnp.concatenate(window.shifts(x), axis=-1)
    rows = x.reshape(-1, x.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return rows.reshape(*x.shape[:-1], -1)


def _depthwise(x: Array, kernel: Array, window: Window) -> Array:
    shifts = window.shifts(jnp.repeat(x, kernel.shape[-1] // x.shape[-1], axis=-1))
    weights = jnp.unstack(kernel.reshape(len(shifts), *[1] * (x.ndim - 1), -1))
    return functools.reduce(jax.lax.add, map(jax.lax.mul, shifts, weights))


def _grouped(x: Array, kernel: Array, window: Window) -> Array:
    """Narrow groups are merged, with zeros in the kernel between them."""
    inputs, outputs = kernel.shape[-2:]
    groups = x.shape[-1] // inputs
    merged = max(n for n in range(1, max(1, _MERGED_CHANNELS // inputs) + 1) if groups % n == 0)
    is_own = (
        np.arange(merged * inputs)[:, None] // inputs
        == np.arange(outputs) * groups // outputs % merged
    )
    kernel = jnp.where(is_own, jnp.tile(kernel, (merged, 1)), 0)
    pairs = zip(*(jnp.split(each, groups // merged, -1) for each in (x, kernel)), strict=True)
    return jnp.concatenate([ungrouped(maps, own, window) for maps, own in pairs], -1)
