"""Writes a jaxpr into an ONNX graph, one primitive at a time."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from rcjax.core.errors import RcjaxError
from rcjax.exporting import arithmetic, layers, loops, maps, movement
from rcjax.exporting.builder import BATCH, Builder, Value

RULES = {**arithmetic.RULES, **movement.RULES, **layers.RULES}

_CALLS = (
    "jit",
    "pjit",
    "closed_call",
    "custom_jvp_call",
    "custom_vjp_call",
    "checkpoint",
    "remat2",
)
_FREE = ("broadcast_in_dim", "convert_element_type", "iota", "reshape", "squeeze", "transpose")
_MOST_STEPS = 256  # A loop is written out step by step.


def write(
    b: Builder, closed: Any, inputs: Sequence[Value], wanted: Sequence[bool] = ()
) -> list[Any]:
    """Writes a jaxpr, and returns its outputs. Those that aren't `wanted` are None."""
    jaxpr = getattr(closed, "jaxpr", closed)
    views = dict(
        zip(jaxpr.constvars, map(Value.constant, getattr(closed, "consts", ())), strict=True)
    )
    views |= zip(jaxpr.invars, inputs, strict=True)

    def read(variable: Any) -> Any:
        if isinstance(variable, Literal):
            return Value.constant(np.asarray(variable.val, variable.aval.dtype))  # type: ignore[attr-defined]
        return views.get(variable)

    ends = itertools.compress(jaxpr.outvars, wanted) if wanted else jaxpr.outvars
    live, equations = {x for x in ends if not isinstance(x, Literal)}, []
    for equation in reversed(jaxpr.eqns):
        if not live.isdisjoint(equation.outvars):
            equations.append(equation)
            live.update(x for x in equation.invars if not isinstance(x, Literal))
    for equation in reversed(equations):
        results = _equation(
            b, equation, list(map(read, equation.invars)), [x in live for x in equation.outvars]
        )
        views |= zip(equation.outvars, results, strict=True)
    return list(map(read, jaxpr.outvars))


def _equation(b: Builder, equation: Any, inputs: list[Value], wanted: list[bool]) -> list[Any]:
    name, params = equation.primitive.name, equation.params
    results = [variable.aval for variable in equation.outvars]
    if not any(result.size for result in results):
        return [Value.empty(result.shape, result.dtype) for result in results]
    if name in _CALLS:
        if params.get("name") == "in_wanted_rows":
            return loops.in_wanted_rows(write, b, params["jaxpr"], inputs, wanted)
        if rule := _rule_for(b, params.get("name"), results[0], inputs):
            return [rule(b, *results, *inputs)]
        return write(b, params.get("jaxpr") or params["call_jaxpr"], inputs, wanted)
    if name in b.rules:
        return b.rules[name](b, results, *inputs, **params)
    if name == "platform_index":  # The default branch has XLA's plain forms, which ONNX has too.
        return [Value.constant(len(params["platforms"]) - 1)]
    if name == "cond" and (index := inputs[0].scalar()) is not None:
        return write(b, params["branches"][int(index)], inputs[1:], wanted)
    if name == "while":
        return loops.while_loop(write, b, inputs, wanted, **params)
    if name == "scan":
        return _unrolled(b, results, inputs, **params)
    if name not in _FREE and (computed := _computed(b, equation, inputs)):
        return computed
    if name not in RULES:
        raise RcjaxError(f"it uses JAX's {name}, which rcjax can't write as ONNX")
    if equation.primitive.multiple_results:
        return RULES[name](b, results, *inputs, **params)
    return [RULES[name](b, *results, *inputs, **params)]


def _rule_for(b: Builder, function: str, result: Any, inputs: list[Value]) -> Any:
    """Finds how to write a jitted function as a whole, if there is a way."""
    if function == "normalise_rows" and b.opset < 17:
        return None
    if function in layers.FUNCTIONS and _is_by_rows(result, *inputs):
        return layers.FUNCTIONS[function]
    return maps.FUNCTIONS.get(function)


def _is_by_rows(result: Any, x: Value, *settings: Value) -> bool:
    """Whether a layer still acts on the last axis. Under `vmap`, that may be the batch."""
    lengths = (x.shape[-1], *(math.prod(each.shape) for each in settings))
    return result.shape == x.shape and all(n % BATCH for n in lengths)


def _computed(b: Builder, equation: Any, inputs: list[Value]) -> list[Value] | None:
    """Computes an equation now, if it depends on the weights alone."""
    shapes = [variable.aval.shape for variable in (*equation.invars, *equation.outvars)]
    if not all(x.is_constant for x in inputs) or any(math.prod(s) % BATCH == 0 for s in shapes):
        return None
    arrays = [
        np.asarray(b.emit(x), v.aval.dtype) for x, v in zip(inputs, equation.invars, strict=True)
    ]
    results = equation.primitive.bind(*arrays, **equation.params)
    return [
        Value.constant(x) for x in (results if equation.primitive.multiple_results else [results])
    ]


def _unrolled(
    b: Builder,
    results: list[Any],
    inputs: list[Value],
    *,
    jaxpr: Any,
    length: int,
    reverse: bool,
    **layout: Any,
) -> list[Value]:
    if length > _MOST_STEPS:
        raise RcjaxError(f"it loops over the batch, or over more than {_MOST_STEPS} steps")
    if "ft_in" in layout:  # A newer JAX gives the three groups of inputs, and not their sizes.
        num_consts, num_carry, _ = map(len, layout["ft_in"].unpack())
    else:
        num_consts, num_carry = layout["num_consts"], layout["num_carry"]
    shared, carry = inputs[:num_consts], inputs[num_consts : num_consts + num_carry]

    def rows(x: Value) -> list[Value]:
        if isinstance(x.tensor, np.ndarray) and math.prod(x.shape) % BATCH:
            return [Value.constant(row) for row in b.emit(x)]
        return RULES["unstack"](b, [jax.ShapeDtypeStruct(x.shape[1:], x.dtype)] * length, x, axis=0)

    sequences, steps = [rows(x) for x in inputs[num_consts + num_carry :]], {}
    for step in range(length)[:: -1 if reverse else 1]:
        outputs = write(b, jaxpr, [*shared, *carry, *(sequence[step] for sequence in sequences)])
        carry, steps[step] = outputs[:num_carry], outputs[num_carry:]
    stacks = zip(results[num_carry:], *(steps[step] for step in range(length)), strict=True)
    return [*carry, *(RULES["stack"](b, *stack, axis=0) for stack in stacks)]
