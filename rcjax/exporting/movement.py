"""JAX's primitives that move values about, in ONNX."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rcjax.core.errors import RcjaxError
from rcjax.exporting.arithmetic import Rule
from rcjax.exporting.builder import BATCH, END, Builder, Value, long_axes, stored_type


def _check_not_batch(x: Value, axes: Sequence[int]) -> None:
    if any(x.shape[axis] and x.shape[axis] % BATCH == 0 for axis in axes):
        raise RcjaxError("it mixes the pictures of a batch")


def _transpose(b: Builder, result: Any, x: Value, *, permutation: Sequence[int]) -> Value:
    return x._replace(axes=tuple(x.axes[axis] for axis in permutation), shape=result.shape)


def _broadcast(
    b: Builder, result: Any, x: Value, *, broadcast_dimensions: Sequence[int], **_: Any
) -> Value:
    sources = dict(zip(broadcast_dimensions, x.axes, strict=True))
    return x._replace(axes=tuple(map(sources.get, range(result.ndim))), shape=result.shape)


def _reshape(b: Builder, result: Any, x: Value, *, dimensions: Any = None, **_: Any) -> Value:
    """Writes a reshape or a squeeze. Adding or dropping axes of length 1 takes no node."""
    old, new = long_axes(x.shape), long_axes(result.shape)
    if [x.shape[i] for i in old] == [result.shape[i] for i in new]:
        squeezed = x._replace(axes=tuple(x.axes[i] for i in old))
        return _broadcast(b, result, squeezed, broadcast_dimensions=new)
    tensor = b.reshaped(b.emit(x, old), [x.shape[i] for i in old], [result.shape[i] for i in new])
    return Value.of(tensor, result.shape, x.dtype, new)


def _sliced(
    b: Builder, x: Value, shape: Sequence[int], cuts: dict[int, tuple[int, int, int]]
) -> Value:
    """Slices some axes, each by a start, a stop and a step. A broadcast one takes no node."""
    _check_not_batch(x, list(cuts))
    real = {x.axes[axis]: cut for axis, cut in cuts.items() if x.axes[axis] is not None}
    tensor = x.tensor
    if real:
        starts, stops, steps = np.array(list(real.values()), np.int64).T
        tensor = b.add("Slice", tensor, starts, stops, np.array(list(real), np.int64), steps)
    compact = [1 if axis is None else n for axis, n in zip(x.axes, shape, strict=True)]
    return Value.of(tensor, compact, x.dtype, x.order)._replace(shape=tuple(shape))


def _slice(
    b: Builder, result: Any, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any
) -> Value:
    cuts = zip(start_indices, limit_indices, strides or [1] * result.ndim, strict=True)
    ends = [(a, END if z == n else z, step) for (a, z, step), n in zip(cuts, x.shape, strict=True)]
    return _sliced(b, x, result.shape, {i: c for i, c in enumerate(ends) if c != (0, END, 1)})


def _reverse(b: Builder, result: Any, x: Value, *, dimensions: Sequence[int]) -> Value:
    return _sliced(b, x, x.shape, dict.fromkeys(dimensions, (-1, -END, -1)))


def _split(b: Builder, results: Any, x: Value, *, sizes: Sequence[int], axis: int) -> list[Value]:
    spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [
        _sliced(b, x, part.shape, {axis: (*span, 1)})
        for part, span in zip(results, spans, strict=True)
    ]


def _unstack(b: Builder, results: Any, x: Value, *, axis: int) -> list[Value]:
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return [
        _reshape(b, part, _sliced(b, x, shape, {axis: (i, i + 1, 1)}))
        for i, part in enumerate(results)
    ]


def _concatenate(b: Builder, result: Any, *parts: Value, dimension: int) -> Value:
    largest = max(parts, key=lambda part: (not part.is_constant, math.prod(part.lengths)))
    order = largest.order_with([dimension, *long_axes(largest.shape)])
    tensors = [b.emit(part, order) for part in parts if part.shape[dimension]]
    return Value.of(
        b.add("Concat", *tensors, axis=order.index(dimension)), result.shape, result.dtype, order
    )


def _stack(b: Builder, result: Any, *parts: Value, axis: int) -> Value:
    def widened(x: Value) -> Value:
        return x._replace(
            axes=(*x.axes[:axis], None, *x.axes[axis:]), shape=(*x.shape[:axis], 1, *x.shape[axis:])
        )

    return _concatenate(b, result, *map(widened, parts), dimension=axis)


def _tile(b: Builder, result: Any, x: Value, *, reps: Sequence[int]) -> Value:
    return Value.of(b.add("Tile", b.emit(x), b.lengths(reps)), result.shape, x.dtype)


def padded(b: Builder, x: Value, fill: Any, margins: Sequence[tuple[int, int, int]]) -> Value:
    """Pads a value. A margin is what comes before, after and between the values along an axis."""
    changed = [axis for axis, margin in enumerate(margins) if any(margin)]
    if not changed:
        return x
    _check_not_batch(x, changed)
    order, shape = x.order_with([*changed, *long_axes(x.shape)]), list(x.shape)
    tensor, pads = b.emit(x, order), np.zeros((2, len(order)), np.int64)
    for axis in changed:
        (low, high, between), place = margins[axis], order.index(axis)
        if between:  # Each value is followed by its gap, and the last gap is cut off below.
            gap = np.zeros((2, len(order) + 1), np.int64)
            gap[1, place + 1] = between
            tensor = b.add("Pad", b.add("Unsqueeze", tensor, axes=[place + 1]), gap.ravel(), fill)
            shape[axis] *= between + 1
            tensor = b.reshaped(tensor, (), [1 if each is None else shape[each] for each in order])
        pads[:, place] = low, high - between
    for axis in changed:
        shape[axis] += int(pads[:, order.index(axis)].sum())
    return Value.of(b.add("Pad", tensor, pads.ravel(), fill), shape, x.dtype, order)


def _pad(b: Builder, result: Any, x: Value, fill: Value, *, padding_config: Any) -> Value:
    return padded(b, x, b.emit(fill), padding_config)


def _iota(b: Builder, result: Any, *, dimension: int, **_: Any) -> Value:
    length = result.shape[dimension]
    tensor: Any = np.arange(length)
    if length % BATCH == 0:
        tensor = b.add("Range", np.int64(0), b.add("Squeeze", b.lengths([length])), np.int64(1))
    view = Value.of(b.cast(tensor, stored_type(result.dtype)), [length], result.dtype)
    return _broadcast(b, result, view, broadcast_dimensions=[dimension])


def _dynamic_slice(b: Builder, result: Any, x: Value, *starts: Value, slice_sizes: Any) -> Value:
    cuts = {}
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if size != x.shape[axis]:
            if (first := start.scalar()) is None:
                raise RcjaxError("it slices at a place that depends on the picture")
            first = int(np.clip(first, 0, x.shape[axis] - size))
            cuts[axis] = first, first + size, 1
    return _sliced(b, x, result.shape, cuts)


def _gather(
    b: Builder,
    result: Any,
    x: Value,
    indices: Value,
    *,
    dimension_numbers: Any,
    slice_sizes: Any,
    **_: Any,
) -> Value:
    """Writes indexing by arrays. Each index starts a window, and is clipped so that it fits."""
    numbers = dimension_numbers
    paired, indexed = numbers.operand_batching_dims, numbers.start_index_map
    rest = [axis for axis in range(len(x.shape)) if axis not in (*paired, *indexed)]
    shape = [slice_sizes[axis] if axis in rest else n for axis, n in enumerate(x.shape)]
    x = _sliced(b, x, shape, {i: (0, shape[i], 1) for i in rest if shape[i] != x.shape[i]})
    outer = [*numbers.start_indices_batching_dims]
    outer += [axis for axis in range(len(indices.shape) - 1) if axis not in outer]
    window = [slice_sizes[axis] for axis in indexed]
    last = b.add("Sub", b.lengths([x.shape[axis] for axis in indexed]), np.array(window))
    places = b.emit(indices, (*outer, *[None] * len(window), len(outer)))
    places = b.add("Min", b.add("Max", places, np.int64(0)), last)
    places = b.add("Add", places, np.moveaxis(np.indices(window), 0, -1))
    tensor = b.add(
        "GatherND", b.emit(x, (*paired, *indexed, *rest)), places, batch_dims=len(paired)
    )
    of_indices = [axis for axis in range(result.ndim) if axis not in numbers.offset_dims]
    kept = [i for i in range(len(x.shape)) if i not in (*paired, *numbers.collapsed_slice_dims)]
    of_operand = dict(zip(kept, numbers.offset_dims, strict=True))
    order = (*(of_indices[axis] for axis in outer), *map(of_operand.get, (*indexed, *rest)))
    return Value.of(tensor, result.shape, result.dtype, order)


RULES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "iota": _iota,
    "optimization_barrier": lambda b, results, *views: list(views),
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": _slice,
    "split": _split,
    "squeeze": _reshape,
    "stack": _stack,
    "tile": _tile,
    "transpose": _transpose,
    "unstack": _unstack,
}
