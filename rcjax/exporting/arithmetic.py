"""JAX's elementwise primitives and reductions, in ONNX."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rcjax.exporting.builder import Builder, View, stored_type, tensor_type

Rule = Callable[..., Any]  # From the builder, the result's shape and type, the views and params.

_SAME = "abs add and atan ceil cos erf exp floor log mul neg not or pow sign sin sqrt tanh xor"
_RENAMED = {
    **{name: name.capitalize() for name in _SAME.split()},
    **{"add_any": "Add", "div": "Div", "logistic": "Sigmoid", "eq": "Equal"},
    **{"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
}


def elementwise(write: Callable[..., Any]) -> Rule:
    """A rule from a function of tensors. They come in the order of the largest one's axes."""

    def rule(b: Builder, result: Any, *views: View, **params: Any) -> View:
        varying = [
            i
            for i in range(result.ndim)
            if any(v.axes[i:] and v.axes[i] is not None for v in views)
        ]
        largest = max(views, key=lambda v: (not v.is_constant, math.prod(v.lengths)))
        order = largest.order_with(varying) if largest.shape else tuple(range(result.ndim))
        tensors = [
            b.laid(v, order, whole=False)
            if v.scalar() is None and v.shape
            else b.laid(v, (), whole=False)
            for v in views
        ]
        compact = [n if i in varying else 1 for i, n in enumerate(result.shape)]
        is_scalar = all(v.scalar() is not None or not v.shape for v in views)
        made = View.of(
            write(b, result, *tensors, **params), compact, result.dtype, () if is_scalar else order
        )
        return made._replace(shape=result.shape)

    return rule


def _formula(function: Callable[..., Any]) -> Rule:
    """For a function of `Builder.add` and the tensors."""
    return elementwise(lambda b, _, *tensors, **params: function(b.add, *tensors))


def _operator(name: str) -> Rule:
    return _formula(lambda add, *tensors: add(name, *tensors))


# Runtimes fuse a Relu, a Clip or an Add into a convolution, but not a Max, a Min or a Sub.
def _maximum(add: Any, x: Any, y: Any) -> str:
    x, y = (y, x) if _is_number(x) else (x, y)
    if not _is_number(y):
        return add("Max", x, y)
    return add("Relu", x) if y == 0 else add("Clip", x, y)


def _minimum(add: Any, x: Any, y: Any) -> str:
    x, y = (y, x) if _is_number(x) else (x, y)
    return add("Clip", x, "", y) if _is_number(y) else add("Min", x, y)


def _difference(add: Any, x: Any, y: Any) -> str:
    return add("Sub", x, y) if isinstance(y, str) else add("Add", x, -y)


def _is_number(x: Any) -> bool:
    return not isinstance(x, str) and x.dtype == np.float32 and x.shape == ()


def _select(b: Builder, result: Any, which: Any, *cases: Any) -> str:
    """ONNX Runtime can't choose among booleans."""
    is_bool = result.dtype == bool
    index = b.add("Cast", which, to=tensor_type(np.int64))
    cases = tuple(b.add("Cast", x, to=tensor_type(np.int64)) if is_bool else x for x in cases)
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        is_it = (
            b.add("Cast", which, to=tensor_type(bool))
            if len(cases) == 2
            else b.add("Equal", index, np.int64(number))
        )
        chosen = b.add("Where", is_it, case, chosen)
    return b.add("Cast", chosen, to=tensor_type(bool)) if is_bool else chosen


def _convert(b: Builder, result: Any, x: View, **_: Any) -> View:
    if (dtype := stored_type(result.dtype)) == x.dtype:
        return x
    tensor = (
        b.add("Cast", x.tensor, to=tensor_type(dtype))
        if isinstance(x.tensor, str)
        else x.tensor.astype(dtype)
    )
    return x._replace(tensor=tensor, dtype=dtype)


def _integer_power(b: Builder, result: Any, x: Any, *, y: int) -> str:
    return b.add("Mul", x, x) if y == 2 else b.add("Pow", x, np.array(y, stored_type(result.dtype)))


def _reduced(
    x: View, tensor: str, order: Sequence[int | None], axes: Sequence[int], result: Any
) -> View:
    """The view of a reduction that kept its axes, with a length of 1."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    order = tuple(kept.index(axis) if axis in kept else None for axis in order)
    return View.of(tensor, result.shape, result.dtype, order)


def _reduce(name: str, b: Builder, result: Any, x: View, *, axes: Sequence[int], **_: Any) -> View:
    order = x.order_with([i for i, n in enumerate(x.shape) if n != 1])
    tensor = b.laid(x, order)
    if places := [order.index(axis) for axis in axes if x.shape[axis] != 1]:
        is_bool = x.dtype == bool
        tensor = b.add("Cast", tensor, to=tensor_type(np.int64)) if is_bool else tensor
        # In opset 17 only a sum takes its axes as an input.
        tensor = (
            b.add(name, tensor, np.array(places))
            if name == "ReduceSum"
            else b.add(name, tensor, axes=places)
        )
        # The largest of no values is the lowest integer, which a cast would make true.
        tensor = b.add("Greater", tensor, np.int64(0)) if is_bool else tensor
    return _reduced(x, tensor, order, axes, result)


def _sum(b: Builder, result: Any, x: View, *, axes: Sequence[int], **_: Any) -> View:
    """Over a whole map it is a pooling, which keeps a runtime's own layout of channels."""
    if (
        len(x.order) != 4
        or None in x.order
        or set(axes) != set(x.order[2:])
        or x.dtype != np.float32
    ):
        return _reduce("ReduceSum", b, result, x, axes=axes)
    total = b.add("Mul", b.add("GlobalAveragePool", x.tensor), np.float32(math.prod(x.lengths[2:])))
    return _reduced(x, total, x.order, axes, result)


def _position(
    name: str, b: Builder, result: Any, x: View, *, axes: Sequence[int], **_: Any
) -> View:
    order = x.order_with([*axes, *(i for i, n in enumerate(x.shape) if n != 1)])
    return _reduced(
        x, b.add(name, b.laid(x, order), axis=order.index(axes[0])), order, axes, result
    )


def _cumulative_sum(b: Builder, result: Any, x: View, *, axis: int, reverse: bool) -> View:
    return View.of(
        b.add("CumSum", b.laid(x), np.int64(axis), reverse=int(reverse)), x.shape, x.dtype
    )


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
    "sub": _formula(_difference),
    "square": _formula(lambda add, x: add("Mul", x, x)),
}
