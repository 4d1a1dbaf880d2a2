"""Products, convolutions, poolings and the layers that ONNX has one operator for."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rcjax.core.errors import RcjaxError
from rcjax.exporting.arithmetic import Rule
from rcjax.exporting.builder import BATCH, Builder, Value, long_axes
from rcjax.exporting.maps import convolved
from rcjax.exporting.movement import padded


def _product(
    b: Builder, result: Any, left: Value, right: Value, *, dimension_numbers: Any, **_: Any
) -> Value:
    """Writes a product as a MatMul of [*batch, *rows, inner] and [*batch, inner, columns]."""
    (left_inner, right_inner), (left_batch, right_batch) = dimension_numbers
    rows = [axis for axis in range(len(left.shape)) if axis not in (*left_inner, *left_batch)]
    columns = [axis for axis in range(len(right.shape)) if axis not in (*right_inner, *right_batch)]
    batch = [i for i, axis in enumerate(left_batch) if left.shape[axis] != 1]
    if _is_pointwise(left, right, dimension_numbers):
        return convolved(b, result, left, right)

    def matrices(
        x: Value, paired: Sequence[int], first: Sequence[int], second: Sequence[int], *, merge: bool
    ) -> Any:
        outer = [paired[i] for i in batch]
        order = tuple(axis for axis in (*outer, *first, *second) if x.shape[axis] != 1)
        groups = [[axis] for axis in outer]
        groups += ([] if merge else [[axis] for axis in first if x.shape[axis] != 1]) or [
            list(first)
        ]
        new = [math.prod(x.shape[axis] for axis in group) for group in (*groups, second)]
        return b.reshaped(b.emit(x, order), [x.shape[axis] for axis in order], new), new

    a, a_shape = matrices(left, left_batch, rows, left_inner, merge=bool(batch))
    c, c_shape = matrices(right, right_batch, right_inner, columns, merge=True)
    order = long_axes(result.shape)
    shape = [result.shape[axis] for axis in order]
    tensor = b.reshaped(b.add("MatMul", a, c), [*a_shape[:-1], c_shape[-1]], shape)
    return Value.of(tensor, result.shape, result.dtype, order)


def _is_pointwise(left: Value, right: Value, dimension_numbers: Any) -> bool:
    """Whether a product is best written as a 1x1 convolution, which leaves channels first."""
    inner, batch = (tuple(map(tuple, pair)) for pair in dimension_numbers)
    last, is_own = len(left.shape) - 1, batch == ((0,), (0,))
    if len(left.shape) < 4 or left.shape[0] % BATCH or left.is_constant:
        return False
    is_map = long_axes(left.shape[:-1]) == (0, last - 2, last - 1)
    is_dense = len(right.shape) == 2 + is_own and inner == ((last,), (int(is_own),))
    is_shared = not batch[0] and right.is_constant and left.axes[last] == 1
    return is_map and is_dense and (is_own or is_shared)


def _convolution(b: Builder, result: Any, x: Value, kernel: Value, **params: Any) -> Value:
    if params["batch_group_count"] != 1:
        raise RcjaxError("it has a convolution in groups of pictures")
    of_input, of_kernel, of_output = params["dimension_numbers"]
    pads, gaps = np.array(params["padding"]), np.subtract(params["lhs_dilation"], 1)
    if gaps.any() or pads.min() < 0:
        margins = dict(zip(of_input[2:], np.column_stack([pads, gaps]).tolist(), strict=True))
        x = padded(b, x, np.float32(0), [margins.get(i, (0, 0, 0)) for i in range(len(x.shape))])
        pads *= 0
    tensor = b.add(
        *("Conv", b.emit(x, of_input), b.emit(kernel, of_kernel)),
        kernel_shape=[kernel.shape[axis] for axis in of_kernel[2:]],
        strides=params["window_strides"],
        pads=pads.T.ravel().tolist(),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return Value.of(tensor, result.shape, result.dtype, of_output)


def _pooling(largest: bool, b: Builder, result: Any, x: Value, **params: Any) -> Value:
    size, strides, dilations = (
        params[f"window_{key}"] for key in ("dimensions", "strides", "dilation")
    )
    margins = params["padding"]
    moving = [i for i, n in enumerate(size) if (n, strides[i], *margins[i]) != (1, 1, 0, 0)]
    if not moving:
        return x
    others = [axis for axis in long_axes(x.shape) if axis not in moving]
    if len(moving) == 1 and len(others) == 3:  # A window of one row.
        moving = sorted([*moving, others.pop(1)])
    if len(others) > 2 or max(params["base_dilation"]) > 1 or (max(dilations) > 1 and not largest):
        raise RcjaxError("it pools in a way that ONNX can't")
    pads = np.array(margins)[moving]
    if pads.min() < 0 or (np.take(size, moving) <= pads.T).any():
        x = padded(
            b, x, np.float32(-np.inf if largest else 0), [(low, high, 0) for low, high in margins]
        )
        pads *= 0
    order = (*[*others, None, None][:2], *moving)
    window = {
        "kernel_shape": [size[axis] for axis in moving],
        "strides": [strides[axis] for axis in moving],
        "pads": pads.T.ravel().tolist(),
    }
    if largest:
        tensor = b.add(
            "MaxPool", b.emit(x, order), dilations=[dilations[i] for i in moving], **window
        )
    else:
        mean = b.add("AveragePool", b.emit(x, order), count_include_pad=1, **window)
        tensor = b.add("Mul", mean, np.float32(math.prod(size)))
    return Value.of(tensor, result.shape, result.dtype, order)


def _with_rows_last(x: Value) -> tuple[int, ...]:
    return *long_axes(x.shape[:-1]), len(x.shape) - 1


def _softmax(b: Builder, result: Any, x: Value) -> Value:
    order = _with_rows_last(x)
    return Value.of(b.add("Softmax", b.emit(x, order), axis=-1), x.shape, x.dtype, order)


def _layer_norm(
    b: Builder, result: Any, x: Value, scale: Value, bias: Value, epsilon: Value
) -> Value:
    order = _with_rows_last(x)
    tensors = b.emit(x, order), b.emit(scale), b.emit(bias)
    return Value.of(
        b.add("LayerNormalization", *tensors, epsilon=epsilon.scalar()), x.shape, x.dtype, order
    )


def _hard_sigmoid(b: Builder, result: Any, x: Value, slope: Value, offset: Value) -> Value:
    return x._replace(
        tensor=b.add("HardSigmoid", x.tensor, alpha=slope.scalar(), beta=offset.scalar())
    )


RULES: dict[str, Rule] = {
    "conv_general_dilated": _convolution,
    "dot_general": _product,
    "reduce_window_max": functools.partial(_pooling, True),
    "reduce_window_sum": functools.partial(_pooling, False),
}
# By the names of the jitted functions in `rcjax.models.layers`.
FUNCTIONS: dict[str, Rule] = {
    "clipped_line": _hard_sigmoid,
    "normalise_rows": _layer_norm,
    "softmax_of_rows": _softmax,
}
