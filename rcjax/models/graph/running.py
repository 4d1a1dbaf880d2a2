"""Runs a graph's nodes, with each map's channels kept last in memory.

ONNX puts channels first, so each convolution is transposed on its way in and out. XLA cancels two
transposes only where they meet. So whatever lies between two convolutions is run transposed too,
which is twice as quick on a CPU.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.models.graph.nodes import Node, needed
from rcjax.models.graph.operators import elementwise, windows
from rcjax.models.graph.operators.shapes import integers

Order = tuple[int, ...]  # A value's axes, as they lie in memory.

_CHANNELS_LAST = {*windows.OPERATORS, "BatchNormalization", "InstanceNormalization"}
# The input that names the axes, where an attribute doesn't.
_AXES_INPUT = {"Slice": 3, "Pad": 3, "ReduceMean": 1, "ReduceSum": 1, "ReduceMax": 1, "ReduceL2": 1}


def evaluate(nodes: Sequence[Node], given: Mapping[str, Any], wanted: Sequence[str]) -> list[Array]:
    """Computes the values that are `wanted`, from those `given`."""
    values, orders = dict(given), dict[str, Order]()
    for node in needed(nodes, wanted, given):
        order = _order_of_inputs(node, values, orders)
        if order and (turned := _transposed(node, values, order)):
            node, inputs = turned
            results = {name: _restored(x, order, node) for name, x in node.run(inputs).items()}
            orders |= {name: order for name, x in results.items() if x.ndim == len(order)}
        else:
            results = node.run(values)
            rank = results[node.outputs[0]].ndim
            if node.operator in _CHANNELS_LAST:
                orders[node.outputs[0]] = (0, *range(2, rank), 1)
            elif node.operator == "Transpose":
                perm = list(node.attributes.get("perm") or range(rank)[::-1])
                orders[node.outputs[0]] = tuple(map(perm.index, order or range(rank)))
        values |= results
    return [values[name] for name in wanted]


def _order_of_inputs(node: Node, values: Mapping[str, Any], orders: dict[str, Order]) -> Order:
    """Returns the order of the node's largest input that has one, unless that is the plain one."""
    laid = [name for name in node.inputs if name in orders]
    order = orders[max(laid, key=lambda name: values[name].size)] if laid else ()
    return () if list(order) == sorted(order) else order


def _transposed(
    node: Node, values: Mapping[str, Any], order: Order
) -> tuple[Node, dict[str, Any]] | None:
    """Rewrites a node and its inputs to give its result in `order`, if its operator allows."""
    kind, names, attributes = node.operator, list(node.inputs), dict(node.attributes)
    inputs, rank = {name: values[name] for name in names if name}, len(order)
    if kind in ("Concat", "Split"):
        attributes["axis"] = order.index(attributes.get("axis", 0) % rank)
    elif kind in _AXES_INPUT:
        place = _AXES_INPUT[kind]
        axes = integers(inputs.get("".join(names[place : place + 1]), attributes.get("axes")))
        axes = axes or (tuple(range(rank)) if kind == "Pad" else ())
        if not axes:
            return None
        del names[place : place + 1]
        if names[place:]:  # A Slice's steps.
            attributes["steps"] = inputs.get(names.pop())
        attributes["axes"] = [order.index(axis % rank) for axis in axes]
    elif kind not in elementwise.OPERATORS or any(x.ndim > rank for x in inputs.values()):
        return None
    for name in names if kind in elementwise.OPERATORS or kind == "Concat" else names[:1]:
        if name and (x := values[name]).ndim:
            inputs[name] = x.reshape((1,) * (rank - x.ndim) + x.shape).transpose(order)
    return Node(kind, names, node.outputs, attributes), inputs


def _restored(x: Array, order: Order, node: Node) -> Array:
    dropped = node.attributes["axes"] if x.ndim < len(order) else ()
    kept = [axis for place, axis in enumerate(order) if place not in dropped]
    return jnp.transpose(x, np.argsort(kept).tolist())
