"""Converts an ONNX graph, at one shape of input, to nodes that JAX can run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from rcjax.core.errors import RcjaxError
from rcjax.hosts.importers.checking import first_line
from rcjax.hosts.importers.onnx.files import OnnxFile, folded, opset_of
from rcjax.models.graph.graph import Graph, assemble
from rcjax.models.graph.nodes import Node, needed
from rcjax.models.graph.operators import OPERATORS
from rcjax.models.graph.wiring import Wiring

_JOINS = ("Add", "Concat", "Mul", "Where")
# Floats are computed as float32 and integers as int32. Other types would round or wrap otherwise.
_TYPES = ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "INT32", "INT64", "BOOL")
_REWRITTEN = ("Identity", "Dropout", "Upsample", "SplitToSequence", "SequenceAt")


class Frozen(NamedTuple):
    """A graph for one picture. `shapes` has those of the values that aren't constant."""

    nodes: list[Node]
    constants: dict[str, np.ndarray]
    shapes: dict[str, tuple[int, ...]]
    outputs: list[str]


def translated(
    file: OnnxFile, wiring: Wiring, shape: Sequence[int]
) -> tuple[Graph, dict[str, np.ndarray]]:
    """Returns a graph for JAX, and its weights. `shape` is that of the file's input."""
    image, values = wiring.image.value, wiring.values
    model = folded(file.model, image, shape)
    if lost := set(values) - {image, *(name for node in model.graph.node for name in node.output)}:
        raise RcjaxError(f"its value {min(lost)!r} is a constant")
    frozen = freeze(model, image, (1, *shape[1:]), values, shape[0])
    wiring = wiring.renamed(dict(zip(values, frozen.outputs, strict=True)))
    return assemble(frozen.nodes, frozen.constants, frozen.shapes, wiring)


def freeze(
    model: onnx.ModelProto, image: str, shape: Sequence[int], outputs: list[str], batch: int = 1
) -> Frozen:
    """Converts the nodes that lead to `outputs`, and infers the shapes of their values.

    Args:
      model: a model from `folded`.
      image, shape: the name of its input, and the shape of that for a batch of one.
      outputs: the names of the values to keep.
      batch: the batch that the model was made for.
    """
    nodes = needed(list(map(_as_node, model.graph.node)), outputs)
    _check_operators(nodes)
    freezer = _Freezer(model, batch)
    freezer.traced[image] = jax.ShapeDtypeStruct(shape, jnp.float32)
    for node in nodes:
        named = f"its {node.operator} node {node.outputs[0]!r}"
        try:
            freezer.add(node)
        except NotImplementedError as error:
            raise RcjaxError(f"{named} uses {error}, which rcjax doesn't have in JAX") from error
        except jax.errors.JAXTypeError as error:
            raise RcjaxError(f"{named} gives a shape that depends on the picture") from error
        except Exception as error:  # The file's shapes and attributes can be anything.
            raise RcjaxError(f"{named} can't run on this input ({first_line(error)})") from error
    outputs = [freezer.aliases.get(name, name) for name in outputs]
    for name in (name for name in outputs if name not in freezer.traced):
        raise RcjaxError(f"its output {name!r} is a constant, or a by-product that rcjax lacks")
    nodes = needed(freezer.nodes, outputs)
    used = dict.fromkeys(name for node in nodes for name in node.inputs)
    constants = {name: freezer.known[name] for name in used if name in freezer.known}
    shapes = {name: x.shape for name, x in freezer.traced.items() if not isinstance(x, list)}
    return Frozen(nodes, constants, shapes, outputs)


class _Freezer:
    def __init__(self, model: onnx.ModelProto, batch: int) -> None:
        self.opset, self.batch = opset_of(model), batch
        self.known = {x.name: _narrowed(numpy_helper.to_array(x)) for x in model.graph.initializer}
        self.types = {x.name: x.data_type for x in model.graph.initializer}
        self.traced: dict[str, Any] = {}  # Shapes and types. A list of tensors has their names.
        self.aliases: dict[str, str] = {}
        self.nodes: list[Node] = []

    def add(self, node: Node) -> None:
        node = node._replace(inputs=[self.aliases.get(name, name) for name in node.inputs])
        self.check_form(node)
        if node.operator in ("Identity", "Dropout"):
            self.aliases[node.outputs[0]] = node.inputs[0]
        elif node.operator in ("SplitToSequence", "SequenceAt"):
            self.add_sequence(node)
        else:
            node = self.modernised(node)
            self.trace(self.for_one_picture(node) if self.batch > 1 else node)

    def check_form(self, node: Node) -> None:
        """Refuses what would run, but give other values than ONNX defines."""
        kind, inputs, outputs, attributes = node
        to = attributes.get("to") if kind == "Cast" else None
        to = self.types.get(inputs[1]) if kind == "CastLike" else to
        if to and inputs[0] in self.traced and TensorProto.DataType.Name(to) not in _TYPES:
            raise NotImplementedError(f"the type {TensorProto.DataType.Name(to)}")
        if (kind == "Dropout" and any(self.known[name] for name in inputs[2:] if name)) or (
            kind == "BatchNormalization" and (attributes.get("training_mode") or any(outputs[1:]))
        ):
            raise NotImplementedError("training mode (call eval() before you export)")
        is_dilated = max(attributes.get("dilations", [1])) > 1
        if is_dilated and attributes.get("ceil_mode") and attributes.get("count_include_pad"):
            raise NotImplementedError("a dilated average whose padding runtimes count differently")

    def add_sequence(self, node: Node) -> None:
        """Turns a list of tensors into the outputs of a Split."""
        kind, inputs, (output,), attributes = node
        if kind == "SequenceAt":
            self.aliases[output] = self.traced[inputs[0]][int(self.known[inputs[1]])]
            return
        axis = attributes.get("axis", 0)
        length, sizes = self.traced[inputs[0]].shape[axis], self.known[inputs[1]]
        sizes = sizes if sizes.ndim else np.diff([*range(0, length, int(sizes)), length])
        names = [f"{output}[{i}]" for i in range(len(sizes))]
        self.trace(Node("Split", inputs[:1], names, {"axis": axis, "split": sizes.tolist()}))
        self.traced[output] = names

    def modernised(self, node: Node) -> Node:
        """Spells out what an older opset meant."""
        kind, inputs, outputs, attributes = node
        if kind in ("Softmax", "LogSoftmax") and self.opset < 13:
            attributes = {"axis": 1, "flat": 1} | attributes
        elif kind == "Split":
            attributes["num_outputs"] = len(outputs)
        elif kind == "Upsample" or (kind == "Resize" and self.opset < 11):
            attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "simple"}
            kind, inputs = "Resize", [inputs[0], "", *inputs[1:]]
        return Node(kind, inputs, outputs, attributes)

    def for_one_picture(self, node: Node) -> Node:
        """Takes the fixed batch out of a node's constants. The import's check tests the result."""
        inputs = list(node.inputs)
        like: Any = next((self.traced[name] for name in inputs if name in self.traced), None)
        for place, x in (
            (i, self.known[n]) for i, n in enumerate(inputs) if like and n in self.known
        ):
            is_shape = (node.operator, place) in (("Reshape", 1), ("Expand", 1), ("Resize", 3))
            if is_shape and x.size and x[0] > 0 and x[0] % self.batch == 0:
                x = np.array([x[0] // self.batch, *x[1:]], x.dtype)
            elif (
                node.operator in _JOINS
                and x.ndim == like.ndim
                and len(x) == self.batch > like.shape[0]
            ):
                x = x[:1]
            else:
                continue
            inputs[place] = f"{node.outputs[0]}[input {place}]"
            self.known[inputs[place]] = x
        return node._replace(inputs=inputs)

    def trace(self, node: Node) -> None:
        known = {name: self.known[name] for name in node.inputs if name in self.known}
        traced = {name: self.traced[name] for name in node.inputs if name in self.traced}
        weights = {n: x for n, x in known.items() if x.dtype == np.float32 and x.size > 8}
        results = jax.eval_shape(lambda values: node.run(known | values), traced | weights)
        if traced:
            self.traced |= results
            self.nodes.append(node)
        else:  # ONNX Runtime leaves those for whose types it has no kernel.
            self.known |= jax.device_get(node.run(known))


def _as_node(node: onnx.NodeProto) -> Node:
    operator = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    attributes = {name: x.decode() if isinstance(x, bytes) else x for name, x in values.items()}
    return Node(operator, list(node.input), list(node.output), attributes)


def _check_operators(nodes: Sequence[Node]) -> None:
    if unknown := ", ".join(sorted({node.operator for node in nodes} - {*OPERATORS, *_REWRITTEN})):
        raise RcjaxError(f"it uses operators that rcjax doesn't have in JAX: {unknown}")


def _narrowed(x: np.ndarray) -> np.ndarray:
    """Converts to JAX's types. The largest integers only ever stand for the end of an axis."""
    if x.dtype.kind in "iu":
        return np.asarray(x.astype(np.int64).clip(-(2**31) + 1, 2**31 - 1), np.int32)
    return x if x.dtype == bool else x.astype(np.float32, copy=False)
