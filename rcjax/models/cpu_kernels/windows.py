"""Any convolution or pooling, with channels last.

On a CPU, XLA's grouped convolutions and its poolings are several times slower than the forms here,
and its 1x1 convolutions than matrix products. Other backends, and an export, use XLA's own.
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

_MERGED_CHANNELS = 32  # Narrower groups leave most of a vector register idle.


class Window(NamedTuple):
    """Each field has an entry for each spatial axis. A margin is a pair: before and after."""

    size: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    margins: Sequence[tuple[int, int]]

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
    plain = functools.partial(_plain, window=window, groups=groups)
    if x.shape[-1] != groups * kernel.shape[-2] or (groups == 1 and math.prod(window.size) > 1):
        return plain(x, kernel)  # This also reports channels that don't match.
    on_cpu = _pointwise if groups == 1 else _depthwise if kernel.shape[-2] == 1 else _grouped
    return jax.lax.platform_dependent(
        x, kernel, cpu=functools.partial(on_cpu, window=window), default=plain
    )


def _plain(x: Array, kernel: Array, window: Window, groups: int = 1) -> Array:
    axes = "".join(map(str, range(x.ndim - 2)))
    layout = f"N{axes}C", f"{axes}IO", f"N{axes}C"
    return jax.lax.conv_general_dilated(
        x, kernel, window.strides, window.margins, None, window.dilations, layout, groups
    )


def _pointwise(x: Array, kernel: Array, window: Window) -> Array:
    (x,) = window.shifts(x)
    rows = x.reshape(-1, x.shape[-1]) @ kernel.reshape(kernel.shape[-2:])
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
    return jnp.concatenate([_plain(maps, own, window) for maps, own in pairs], -1)


def pool(x: Array, window: Window, *, largest: bool) -> Array:
    """The largest value in each window, or their sum."""
    fill, join = (-np.inf, jax.lax.max) if largest else (0.0, jax.lax.add)

    def plain(x: Array) -> Array:
        size, strides, dilations = ((1, *each, 1) for each in window[:3])
        margins = (0, 0), *window.margins, (0, 0)
        return jax.lax.reduce_window(x, fill, join, size, strides, margins, None, dilations)

    if math.prod(window.size) > 25:  # So many slices would be slow to compile.
        return plain(x)
    return jax.lax.platform_dependent(
        x, cpu=lambda x: functools.reduce(join, window.shifts(x, fill)), default=plain
    )
