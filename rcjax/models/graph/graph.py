"""A whole network as a graph, whose layers are named as those of rcjax's own networks are."""

import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from rcjax.models.graph.nodes import Node, needed
from rcjax.models.graph.running import evaluate
from rcjax.models.graph.wiring import Vector, Wiring
from rcjax.models.layers import TINY
from rcjax.models.network import Features, layer_names

_TO_LAST, _TO_FIRST = {"perm": [0, 2, 3, 1]}, {"perm": [0, 3, 1, 2]}


class Graph(NamedTuple):
    """A network that takes one NHWC picture, as the value "image". A batch is mapped over.

    Attributes:
      nodes: in an order in which they can run.
      features: the values that it reports, in order. Maps among them are NHWC.
      taps: those that it can go on from, each with the size of its grid if it holds tokens.
      settings: the constants that must be known when it is traced, such as shapes.
    """

    nodes: Sequence[Node]
    features: Sequence[str]
    taps: dict[str, Any]
    settings: dict[str, np.ndarray]

    def run(
        self, weights: Mapping[str, Array], x: Array, after: str | None, until: str | None
    ) -> Features:
        layers = layer_names(self.features)
        start = layers.index(after) + 1 if after else 0
        span = layers[start : layers.index(until or layers[-1]) + 1]
        wanted = [name for name in self.features if name.partition("/")[0] in span]

        def run_one(x: Array) -> list[Array]:
            given = {**self.settings, **weights, after or "image": x[None]}
            return [value[0] for value in evaluate(self.nodes, given, wanted)]

        return dict(zip(wanted, jax.vmap(run_one)(x), strict=True))


def assemble(
    own_nodes: Sequence[Node],
    constants: Mapping[str, np.ndarray],
    shapes: Mapping[str, tuple[int, ...]],
    wiring: Wiring,
) -> tuple[Graph, dict[str, np.ndarray]]:
    """Names the input, the taps and the ends of a graph. Returns it with its weights."""
    own, image = _own_name, wiring.image
    start = _TO_FIRST if image.channel_axis == 1 else {"perm": [0, 1, 2, 3]}
    nodes = [_transpose("image", own(image.value), start)]
    places = {place.value: (name, place) for name, place in wiring.stages.items()}
    features, taps = [], dict[str, Any]()
    for node in own_nodes:
        outputs = [own(name) + "'" * (name in places) for name in node.outputs]
        nodes.append(node._replace(inputs=list(map(own, node.inputs)), outputs=outputs))
        for name, place in (places[value] for value in node.outputs if value in places):
            rank = len(shapes[place.value])
            plain = {"perm": list(range(rank))}
            there, back = (_TO_LAST, _TO_FIRST) if place.channel_axis == 1 else (plain, plain)
            if place.before_relu:
                nodes.append(_transpose(own(place.before_relu), f"{name}/before_relu", there))
                features.append(f"{name}/before_relu")
            # The rest of the network reads the tap itself, so that it can be replaced.
            nodes += [
                _transpose(own(place.value) + "'", name, there),
                _transpose(name, own(place.value), back),
            ]
            features.append(name)
            # As in every stored import, a square's size is one number.
            grid = place.grid.height if place.grid.is_square else place.grid
            taps[name] = grid if rank == 3 else None
    nodes += [*_flattened(wiring.pooled, "pooled"), *_head(wiring)]
    features += ["pooled", "logits"] if wiring.head else ["pooled"]
    kernels, arrays = _kernels_last(nodes, {own(name): x for name, x in constants.items()})
    nodes = needed(kernels + nodes, features)
    used = dict.fromkeys(name for node in nodes for name in node.inputs if name in arrays)
    scales = {name for node in nodes if node.operator == "Resize" for name in node.inputs[1:]}
    weights = {
        n: arrays[n]
        for n in used
        if arrays[n].dtype.kind == "f" and arrays[n].size > 1 and n not in scales
    }
    return Graph(nodes, features, taps, {n: arrays[n] for n in used if n not in weights}), weights


def _own_name(name: str) -> str:
    """Escapes a name from the file, so that it is neither one of ours nor a path."""
    return name and "_" + urllib.parse.quote(name, safe=":")


def _transpose(value: str, result: str, attributes: dict[str, Any]) -> Node:
    return Node("Transpose", [value], [result], attributes)


def _flattened(vector: Vector, name: str) -> list[Node]:
    source = _own_name(vector.value)
    if not vector.averaged:
        return [Node("Reshape", [source], [name], {"shape": [1, -1]})]
    return [
        Node("ReduceMean", [source], [f"{name}'"], {"axes": list(vector.averaged)}),
        Node("Reshape", [f"{name}'"], [name], {"shape": [1, -1]}),
    ]


def _head(wiring: Wiring) -> list[Node]:
    """Returns the nodes that join the head's parts, and undo its activation."""
    parts = {f"head{number}": vector for number, vector in enumerate(wiring.head)}
    nodes = [node for name, vector in parts.items() for node in _flattened(vector, name)]
    nodes.append(
        Node("Concat", list(parts), ["scores" if wiring.inverse else "logits"], {"axis": 1})
    )
    if wiring.inverse == "softmax":
        nodes += _logarithm("scores", "logits")
    elif wiring.inverse == "sigmoid":
        nodes.append(Node("HardSigmoid", ["scores"], ["rest"], {"alpha": -1.0, "beta": 1.0}))
        nodes += [*_logarithm("scores", "for"), *_logarithm("rest", "against")]
        nodes.append(Node("Sub", ["for", "against"], ["logits"], {}))
    return nodes


def _logarithm(value: str, result: str) -> list[Node]:
    return [
        Node("Clip", [value], [f"{value}'"], {"min": TINY}),
        Node("Log", [f"{value}'"], [result], {}),
    ]


def _kernels_last(
    nodes: Sequence[Node], arrays: dict[str, np.ndarray]
) -> tuple[list[Node], dict[str, np.ndarray]]:
    """Stores kernels as XLA wants them. It cancels the transposes that restore ONNX's order."""
    restoring = []
    for name in dict.fromkeys(node.inputs[1] for node in nodes if node.operator == "Conv"):
        if name in arrays and arrays[name].ndim == 4:
            arrays[f"{name}'"] = np.ascontiguousarray(arrays.pop(name).transpose(2, 3, 1, 0))
            restoring.append(_transpose(f"{name}'", name, {"perm": [3, 2, 0, 1]}))
    return restoring, arrays
