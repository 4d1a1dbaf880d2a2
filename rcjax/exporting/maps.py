"""A repair's operations on maps, written without a height or a width.

A drop-in file may take pictures of any size, as its original does. Each rule here reads a value
as [batch, ..., height, width, channels], and any further axes have a length of 1.
"""

import itertools
import math
from typing import Any

import numpy as np

from rcjax.exporting.arithmetic import Rule
from rcjax.exporting.builder import BATCH, END, Builder, Value

_SIDES = np.array([2, 3])


def channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The order of axes that ONNX's maps have. Under `vmap`, the batch may be anywhere."""
    batch = next((axis for axis, n in enumerate(shape) if n % BATCH == 0), 0)
    *_, height, width, channels = (axis for axis in range(len(shape)) if axis != batch)
    return batch, channels, height, width


def convolved(b: Builder, result: Any, x: Value, kernel: Value) -> Value:
    """`kernel` is [side, side, inputs, outputs] or only the last two, and may be each picture's."""
    tensor, order = _emit(b, x), channels_first(result.shape)
    batch = [axis for axis, n in enumerate(kernel.shape) if n % BATCH == 0]
    *window, inputs, outputs = (axis for axis in range(len(kernel.shape)) if axis not in batch)
    side = kernel.shape[window[0]] if window else 1
    margin = (result.shape[order[2]] - x.shape[channels_first(x.shape)[2]] + side - 1) // 2
    if not batch:
        weights = b.emit(kernel, (outputs, inputs, *(tuple(window) or (None, None))))
        tensor = b.add("Conv", tensor, weights, kernel_shape=[side] * 2, pads=[margin] * 4)
        return _map(tensor, result)
    if side > 1:  # ONNX's Conv has one kernel for the whole batch.
        tensor = b.add("Pad", tensor, np.array([0, 0, margin, margin] * 2)) if margin else tensor
        corners = np.array(list(itertools.product(range(side), repeat=2)))
        ends = np.where(corners + 1 < side, corners + 1 - side, END)
        shifted = [b.add("Slice", tensor, *cut, _SIDES) for cut in zip(corners, ends, strict=True)]
        tensor = b.add("Concat", *shifted, axis=1)
    rows = np.array([0, 0, -1])
    weights = b.add("Reshape", b.emit(kernel, (*batch, outputs, *window, inputs)), rows)
    product = b.add("MatMul", weights, b.add("Reshape", tensor, rows))
    shape = b.add("Concat", np.array([0, 0]), _size(b, tensor), axis=0)
    return _map(b.add("Reshape", product, shape), result)


def _to_blocks(b: Builder, result: Any, pixels: Value) -> Value:
    """Unlike SpaceToDepth, a convolution pads a side of any length to a whole number of blocks."""
    values, channels = result.shape[-1], pixels.shape[-1]
    block = math.isqrt(values // channels)
    kernel = np.eye(values, dtype=np.float32).reshape(-1, block, block, channels)
    window = {"kernel_shape": [block] * 2, "strides": [block] * 2, "pads": [0, 0, *[block - 1] * 2]}
    return _map(b.add("Conv", _emit(b, pixels), kernel.transpose(0, 3, 1, 2), **window), result)


def _to_pixels(b: Builder, result: Any, blocks: Value, like: Value) -> Value:
    block = math.isqrt(blocks.shape[-1] // like.shape[-1])
    tensor = b.add("DepthToSpace", _emit(b, blocks), blocksize=block)
    if b.has_free_size or any(side % block for side in like.shape[-3:-1]):
        tensor = b.add("Slice", tensor, np.array([0, 0]), _size(b, _emit(b, like)), _SIDES)
    return _map(tensor, result)


def _with_edges(b: Builder, result: Any, x: Value) -> Value:
    margin = (result.shape[-2] - x.shape[-2]) // 2
    return _map(
        b.add("Pad", _emit(b, x), np.array([0, 0, margin, margin] * 2), mode="edge"), result
    )


def _token_mean(b: Builder, result: Any, x: Value) -> Value:
    order = channels_first((*x.shape, 1))[0], len(x.shape) - 2
    tensor = b.add("ReduceMean", b.emit(x, order), axes=[1])
    return Value.of(tensor, result.shape, result.dtype, order)


def _resized(b: Builder, result: Any, maps: Value, like: Value) -> Value:
    tensor = _emit(b, maps)
    for axis in _SIDES:
        old, new = (b.add("Gather", b.add("Shape", x), axis) for x in (tensor, _emit(b, like)))
        places = b.add("Mul", b.add("Range", np.int64(0), new, np.int64(1)), old)
        tensor = b.add("Gather", tensor, b.add("Div", places, new), axis=int(axis))
    return _map(tensor, result)


def _at_fitted_size(b: Builder, result: Any, pixels: Value) -> Value:
    """Keeps the centre of a larger picture, and mirrors a smaller one."""
    if not b.has_free_size:
        return pixels
    tensor = _emit(b, pixels)
    for axis, length in zip(_SIDES, pixels.shape[-3:-1], strict=True):
        own = b.add("Gather", b.add("Shape", tensor), axis)
        first = b.add("Div", b.add("Sub", own, np.int64(length)), np.int64(2))
        period = b.add("Add", own, own)
        places = b.add("Mod", b.add("Add", np.arange(length), first), period)
        mirrored = b.add("Sub", b.add("Sub", period, np.int64(1)), places)
        tensor = b.add("Gather", tensor, b.add("Min", places, mirrored), axis=int(axis))
    return _map(tensor, result)


def _emit(b: Builder, x: Value) -> Any:
    return b.emit(x, channels_first(x.shape))


def _map(tensor: str, result: Any) -> Value:
    return Value.of(tensor, result.shape, result.dtype, channels_first(result.shape))


def _size(b: Builder, tensor: str) -> str:
    return b.add("Slice", b.add("Shape", tensor), np.array([2]), np.array([4]))


# By the names of the jitted functions in `rcjax.repairing.restoring.map_layers`.
FUNCTIONS: dict[str, Rule] = {
    "gate_window": _at_fitted_size,
    "lens_blocks": _to_blocks,
    "lens_convolution": convolved,
    "lens_edges": _with_edges,
    "lens_resized": _resized,
    "lens_pixels": _to_pixels,
    "lens_token_mean": _token_mean,
}
