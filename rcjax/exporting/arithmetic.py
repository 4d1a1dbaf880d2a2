"""JAX's elementwise primitives and reductions, in ONNX."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rcjax.exporting.builder import Builder, Value, long_axes, stored_type

Rule = Callable[..., Any]  # From the builder, the result's shape and type, the views and params.

_SAME = "abs add and atan ceil cos erf exp floor log neg not or pow sign sin sqrt tanh xor"
_RENAMED = {
    **{name: name.capitalize() for name in _SAME.split()},
    **{"add_any": "Add", "div": "Div", "logistic": "Sigmoid", "eq": "Equal"},
    **{"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
}


def elementwise(write: Callable[..., Any]) -> Rule:
    """Makes a rule of a function of tensors. They come in the order of the largest one's axes."""

    def rule(b: Builder, result: Any, *views: Value, **params: Any) -> Value:
        shaped = [v for v in views if v.shape]  # JAX broadcasts only scalars.
        varying = [i for i in range(result.ndim) if any(v.axes[i] is not None for v in shaped)]
        largest = max(views, key=lambda v: (not v.is_constant, math.prod(v.lengths)))
        order = largest.order_with(varying) if largest.shape else tuple(range(result.ndim))
        orders = [order if v.scalar() is None and v.shape else () for v in views]
        tensors = [b.emit(v, own, whole=False) for v, own in zip(views, orders, strict=True)]
        compact = [n if i in varying else 1 for i, n in enumerate(result.shape)]
        tensor = write(b, result, *tensors, **params)
        made = Value.of(tensor, compact, result.dtype, order if any(orders) else ())
        return made._replace(shape=result.shape)

    return rule


def _formula(function: Callable[..., Any]) -> Rule:
    """Makes an elementwise rule of a function of `Builder.add` and the tensors."""
    return elementwise(lambda b, _, *tensors, **params: function(b.add, *tensors))


def _operator(name: str) -> Rule:
    return _formula(lambda add, *tensors: add(name, *tensors))


# Runtimes fuse a Relu, a Clip, an Add or a Mul into a convolution, if any constant comes second.
# They don't fuse a Max, a Min or a Sub.
def _maximum(add: Any, x: Any, y: Any) -> str:
    x, y = (y, x) if _is_number(x) else (x, y)
    if not _is_number(y):
        return add("Max", x, y)
    return add("Relu", x) if y == 0 else add("Clip", x, y)


def _minimum(add: Any, x: Any, y: Any) -> str:
    x, y = (y, x) if _is_number(x) else (x, y)
    return add("Clip", x, "", y) if _is_number(y) else add("Min", x, y)


def _product(add: Any, x: Any, y: Any) -> str:
    return add("Mul", x, y) if isinstance(x, str) else add("Mul", y, x)


def _difference(add: Any, x: Any, y: Any) -> str:
    return add("Sub", x, y) if isinstance(y, str) else add("Add", x, -y)


def _subtract(b: Builder, result: Any, x: Value, y: Value) -> Value:
    """Taking zeros from a map would still cost a runtime two changes of its layout."""
    if y.is_constant and x.shape == result.shape and not np.any(y.tensor):
        return x
    return _formula(_difference)(b, result, x, y)


def _is_number(x: Any) -> bool:
    return not isinstance(x, str) and x.dtype == np.float32 and x.shape == ()


def _select(b: Builder, result: Any, which: Any, *cases: Any) -> str:
    if is_bool := result.dtype == bool:  # ONNX Runtime can't choose among booleans.
        cases = tuple(b.cast(x, np.int64) for x in cases)
    chosen = b.add("Where", b.cast(which, bool), cases[1], cases[0])
    for number, case in enumerate(cases[2:], 2):
        chosen = b.add("Where", b.add("Equal", which, np.int64(number)), case, chosen)
    return b.cast(chosen, bool) if is_bool else chosen


def _convert(b: Builder, result: Any, x: Value, **_: Any) -> Value:
    dtype = stored_type(result.dtype)
    return x if dtype == x.dtype else x._replace(tensor=b.cast(x.tensor, dtype), dtype=dtype)


def _integer_power(b: Builder, result: Any, x: Any, *, y: int) -> str:
    return b.add("Mul", x, x) if y == 2 else b.add("Pow", x, np.array(y, stored_type(result.dtype)))


def _reduced(
    x: Value, tensor: str, order: Sequence[int | None], axes: Sequence[int], result: Any
) -> Value:
    """Views the result of a reduction that kept its axes, with a length of 1."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    order = tuple(kept.index(axis) if axis in kept else None for axis in order)
    return Value.of(tensor, result.shape, result.dtype, order)


def _reduce(
    name: str, b: Builder, result: Any, x: Value, *, axes: Sequence[int], **_: Any
) -> Value:
    order = x.order_with(long_axes(x.shape))
    tensor = b.emit(x, order)
    if places := [order.index(axis) for axis in axes if x.shape[axis] != 1]:
        is_bool = x.dtype == bool
        tensor = b.cast(tensor, np.int64) if is_bool else tensor
        tensor = b.add(name, tensor, axes=places)
        # The largest of no values is the lowest integer, which a cast would make true.
        tensor = b.add("Greater", tensor, np.int64(0)) if is_bool else tensor
    return _reduced(x, tensor, order, axes, result)


def _sum(b: Builder, result: Any, x: Value, *, axes: Sequence[int], **_: Any) -> Value:
    """Writes a sum over a whole map as a pooling, which keeps a runtime's layout of channels."""
    is_map = len(x.order) == 4 and None not in x.order and x.dtype == np.float32
    if not is_map or b.has_free_size or set(axes) != set(x.order[2:]):
        return _reduce("ReduceSum", b, result, x, axes=axes)
    total = b.add("Mul", b.add("GlobalAveragePool", x.tensor), np.float32(math.prod(x.lengths[2:])))
    return _reduced(x, total, x.order, axes, result)


def _position(
    name: str, b: Builder, result: Any, x: Value, *, axes: Sequence[int], **_: Any
) -> Value:
    order = x.order_with([*axes, *long_axes(x.shape)])
    tensor = b.add(name, b.emit(x, order), axis=order.index(axes[0]))
    return _reduced(x, tensor, order, axes, result)


def _cumulative_sum(b: Builder, result: Any, x: Value, *, axis: int, reverse: bool) -> Value:
    tensor = b.add("CumSum", b.emit(x), np.int64(axis), reverse=int(reverse))
    return Value.of(tensor, x.shape, x.dtype)


_ONE = np.float32(1)

RULES: dict[str, Rule] = {
    **{primitive: _operator(name) for primitive, name in _RENAMED.items()},
    **dict.fromkeys(
        ("copy", "stop_gradient", "name", "reduce_precision"), lambda b, _, x, **params: x
    ),
    "argmax": functools.partial(_position, "ArgMax"),
    "argmin": functools.partial(_position, "ArgMin"),
    "clamp": _formula(lambda add, low, x, high: add("Min", add("Max", x, low), high)),
    "convert_element_type": _convert,
    "cumsum": _cumulative_sum,
    "erfc": _formula(lambda add, x: add("Sub", _ONE, add("Erf", x))),
    "expm1": _formula(lambda add, x: add("Sub", add("Exp", x), _ONE)),
    "integer_pow": elementwise(_integer_power),
    "is_finite": _formula(lambda add, x: add("Not", add("Or", add("IsNaN", x), add("IsInf", x)))),
    "log1p": _formula(lambda add, x: add("Log", add("Add", x, _ONE))),
    "max": _formula(_maximum),
    "min": _formula(_minimum),
    "mul": _formula(_product),
    "ne": _formula(lambda add, x, y: add("Not", add("Equal", x, y))),
    "reduce_and": functools.partial(_reduce, "ReduceMin"),
    "reduce_max": functools.partial(_reduce, "ReduceMax"),
    "reduce_min": functools.partial(_reduce, "ReduceMin"),
    "reduce_or": functools.partial(_reduce, "ReduceMax"),
    "reduce_prod": functools.partial(_reduce, "ReduceProd"),
    "reduce_sum": _sum,
    "rem": _formula(lambda add, x, y: add("Mod", x, y, fmod=1)),
    "round": _operator("Round"),
    "rsqrt": _formula(lambda add, x: add("Reciprocal", add("Sqrt", x))),
    "select_n": elementwise(_select),
    "sub": _subtract,
    "square": _formula(lambda add, x: add("Mul", x, x)),
}
