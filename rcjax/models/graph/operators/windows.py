"""Convolutions and poolings. ONNX puts channels first, and XLA is quickest with them last."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.models.cpu_kernels.pooling import pool
from rcjax.models.cpu_kernels.windows import Window, convolve
from rcjax.models.graph.operators.shapes import integers


def _window(
    sides: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Window:
    ones = (1,) * len(sides)
    margins = list(zip(pads[: len(sides)], pads[len(sides) :], strict=True)) or [(0, 0)] * len(
        sides
    )
    window = Window(tuple(kernel_shape), tuple(strides or ones), tuple(dilations or ones), margins)
    if auto_pad.startswith("SAME"):
        same = "SAME" if auto_pad == "SAME_UPPER" else auto_pad
        return window._replace(
            margins=jax.lax.padtype_to_pads(sides, window.spans, window.strides, same)
        )
    return window


def _biased(x: Array, bias: Array | None) -> Array:
    return jnp.moveaxis(x if bias is None else x + bias, -1, 1)


def _conv(
    x: Array, kernel: Array, bias: Array | None = None, *, group: int = 1, **attributes: Any
) -> Array:
    attributes["kernel_shape"] = kernel.shape[2:]
    window = _window(x.shape[2:], **attributes)
    kernel = jnp.moveaxis(kernel, (0, 1), (-1, -2))
    return _biased(convolve(jnp.moveaxis(x, 1, -1), kernel, window, group), bias)


def _conv_transpose(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    **attributes: Any,
) -> Array:
    """Puts zeros between the values, and convolves them with the mirrored kernel."""
    if "output_shape" in attributes or attributes.get("auto_pad", "").startswith("SAME"):
        raise NotImplementedError("automatic padding")
    inputs, _, *size = kernel.shape
    attributes["kernel_shape"] = size
    window = _window(x.shape[2:], **attributes)
    kernel = kernel.reshape(group, inputs // group, -1, *size).swapaxes(0, 1)
    kernel = jnp.moveaxis(kernel.reshape(inputs // group, -1, *size), (0, 1), (-2, -1))
    axes = zip(
        window.spans, window.margins, output_padding or [0] * len(size), window.strides, strict=True
    )
    spread = [
        (span - 1 - low, span - 1 - high + more, stride - 1)
        for span, (low, high), more, stride in axes
    ]
    x = jax.lax.pad(jnp.moveaxis(x, 1, -1), 0.0, [(0, 0, 0), *spread, (0, 0, 0)])
    plain = _window(size, size, dilations=window.dilations)
    return _biased(convolve(x, jnp.flip(kernel, range(len(size))), plain, group), bias)


def _fold(x: Array, image_shape: Any, block_shape: Any, **attributes: Any) -> Array:
    """Adds overlapping blocks up into a map, as a transposed convolution with one-hot kernels."""
    sides, size = integers(image_shape), integers(block_shape)
    window, places = _window(sides, size, **attributes), math.prod(size)
    room = np.add(sides, np.sum(window.margins, axis=1)) - window.spans
    counts, spare = np.divmod(room, window.strides)
    kernel = np.eye(places, dtype=np.float32).reshape(places, 1, *size)
    blocks = x.reshape(-1, places, *(counts + 1))
    maps = _conv_transpose(blocks, jnp.asarray(kernel), output_padding=spare.tolist(), **attributes)
    return maps.reshape(len(x), -1, *sides)


def _rounded_up(window: Window, sides: Sequence[int]) -> Window:
    """Makes room for one more window at each end, if that would start inside the input."""
    margins = []
    for side, span, stride, (low, high) in zip(
        sides, window.spans, window.strides, window.margins, strict=True
    ):
        more = -(side + low + high - span) % stride
        margins.append((low, high + more * (high + more < span)))
    return window._replace(margins=margins)


def _max_pool(x: Array, *, ceil_mode: int = 0, storage_order: int = 0, **attributes: Any) -> Array:
    window = _window(x.shape[2:], **attributes)
    window = _rounded_up(window, x.shape[2:]) if ceil_mode else window
    return jnp.moveaxis(pool(jnp.moveaxis(x, 1, -1), window, largest=True), -1, 1)


def _average_pool(
    x: Array, *, ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Any
) -> Array:
    stated = _window(sides := x.shape[2:], **attributes)
    window = _rounded_up(stated, sides) if ceil_mode else stated
    sums = pool(jnp.moveaxis(x, 1, -1), window, largest=False)
    counts = []
    for i, side in enumerate(sides):
        low, high = stated.margins[i]
        starts = np.arange(sums.shape[1 + i]) * window.strides[i] - low
        places = starts[:, None] + np.arange(window.size[i]) * window.dilations[i]
        inside = (places < side + high) if count_include_pad else (places >= 0) & (places < side)
        counts.append(inside.sum(axis=1))
    return jnp.moveaxis(
        sums / np.float32(functools.reduce(np.multiply.outer, counts)[..., None]), -1, 1
    )


def _global_pool(reduce: Callable[..., Array], x: Array) -> Array:
    return jnp.moveaxis(reduce(jnp.moveaxis(x, 1, -1), range(1, x.ndim - 1), keepdims=True), -1, 1)


OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": _average_pool,
    "Col2Im": _fold,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": functools.partial(_global_pool, jnp.mean),
    "GlobalMaxPool": functools.partial(_global_pool, jnp.max),
    "MaxPool": _max_pool,
}
