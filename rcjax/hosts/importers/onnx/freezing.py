"""An ONNX graph, at one shape of input, as nodes that JAX can run and their constants.

Whatever doesn't depend on the picture is computed here, once. That removes the arithmetic on
shapes, so any of ONNX's operators may be used in it.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from rcjax.core.errors import RcjaxError
from rcjax.models.graph.nodes import Node, needed
from rcjax.models.graph.operators import OPERATORS

_MAX_VALUES = 2**29  # In a computed constant. A small file could otherwise ask for any memory.
_JOINS = ("Add", "Concat", "Mul", "Where")
# Floats are computed as float32 and integers as int32. Other types would round or wrap otherwise.
_TYPES = ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "INT32", "INT64", "BOOL")
_QUANTISED = ("Quantize", "QLinear", "Integer")


class Frozen(NamedTuple):
    """`shapes` are those of the values that depend on the picture."""

    nodes: list[Node]
    constants: dict[str, np.ndarray]
    shapes: dict[str, tuple[int, ...]]
    outputs: list[str]


def freeze(
    model: onnx.ModelProto, image: str, shape: Sequence[int], outputs: list[str], batch: int = 1
) -> Frozen:
    """`shape` is that of one picture, even if the graph was made for a fixed `batch` of them.

    Raises an RcjaxError that names the operators that rcjax lacks.
    """
    opsets = (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    freezer = _Freezer(next(opsets, 1), batch)
    freezer.traced[image] = jax.ShapeDtypeStruct(shape, jnp.float32)
    outputs = freezer.add_graph(model.graph, outputs)
    for name in (name for name in outputs if name not in freezer.traced | freezer.known):
        raise RcjaxError(f"its output {name!r} is a by-product that rcjax doesn't compute")
    if not freezer.traced.keys() >= set(outputs):
        raise RcjaxError("its output doesn't depend on its input")
    nodes = needed(freezer.nodes, outputs)
    used = dict.fromkeys(name for node in nodes for name in node.inputs)
    constants = {name: _narrowed(freezer.known[name]) for name in used if name in freezer.known}
    shapes = {name: x.shape for name, x in freezer.traced.items() if not isinstance(x, list)}
    return Frozen(nodes, constants, shapes, outputs)


class _Freezer:
    def __init__(self, opset: int, batch: int) -> None:
        self.opset, self.batch = opset, batch
        self.known: dict[str, Any] = {}
        self.traced: dict[str, Any] = {}  # Shapes and types. A list of tensors has their names.
        self.aliases: dict[str, str] = {}
        self.nodes: list[Node] = []
        self.pending: list[onnx.NodeProto] = []

    def add_graph(self, graph: onnx.GraphProto, outputs: Iterable[str]) -> list[str]:
        for tensor in graph.initializer:
            try:
                self.known[tensor.name] = numpy_helper.to_array(tensor)
            except (ValueError, TypeError, KeyError) as error:
                raise RcjaxError(f"its tensor {tensor.name!r} is damaged ({error})") from error
        nodes = _leading_to(graph.node, outputs := list(outputs))
        for place, node in enumerate(nodes):
            self.pending = nodes[place:]
            try:
                self.add(node)
            except (RcjaxError, MemoryError):
                raise
            except Exception as error:  # The file's shapes and attributes can be anything.
                raise RcjaxError(f"its {_named(node)} {_fault(error)}") from error
        return [self.aliases.get(name, name) for name in outputs]

    def add(self, node: onnx.NodeProto) -> None:
        inputs = [self.aliases.get(name, name) for name in node.input]
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        kind = _operator(node)
        self.check_form(Node(kind, inputs, node.output, attributes))
        if kind in ("Identity", "Dropout"):
            self.aliases[node.output[0]] = inputs[0]
        elif kind in ("Shape", "Size") and inputs[0] in self.traced:
            shape = self.traced[inputs[0]].shape[attributes.get("start") : attributes.get("end")]
            self.known[node.output[0]] = np.int64(shape if kind == "Shape" else math.prod(shape))
        elif kind == "If" and inputs[0] in self.known:
            branch = attributes["then_branch" if self.known[inputs[0]] else "else_branch"]
            results = self.add_graph(branch, [value.name for value in branch.output])
            self.aliases |= zip(node.output, results, strict=True)
        elif kind == "CastLike" and inputs[0] in self.known and inputs[1] in self.traced:
            self.known[node.output[0]] = self.known[inputs[0]].astype(self.traced[inputs[1]].dtype)
        elif self.traced.keys().isdisjoint(inputs) and "." not in kind:
            self.compute(node, [self.known[name] if name else None for name in inputs], attributes)
        elif kind in ("SplitToSequence", "SequenceAt"):
            self.add_sequence(kind, inputs, node.output[0], attributes)
        else:
            modern = self.modern(Node(kind, inputs, list(node.output), _plain(attributes)))
            self.trace(self.for_one_picture(modern) if self.batch > 1 else modern)

    def check_form(self, node: Node) -> None:
        """Refuses what would run, but give other values than ONNX defines."""
        kind, inputs, outputs, attributes = node
        to = attributes.get("to") if kind == "Cast" else None
        if kind == "CastLike" and inputs[1] in self.known:
            to = helper.np_dtype_to_tensor_dtype(self.known[inputs[1]].dtype)
        if to and inputs[0] in self.traced and TensorProto.DataType.Name(to) not in _TYPES:
            raise NotImplementedError(f"the type {TensorProto.DataType.Name(to)}")
        if (kind == "Dropout" and any(self.known[name] for name in inputs[2:] if name)) or (
            kind == "BatchNormalization" and (attributes.get("training_mode") or any(outputs[1:]))
        ):
            raise NotImplementedError("training mode (call eval() before you export)")
        is_dilated = max(attributes.get("dilations", [1])) > 1
        if is_dilated and attributes.get("ceil_mode") and attributes.get("count_include_pad"):
            raise NotImplementedError("a dilated average whose padding runtimes count differently")

    def compute(self, node: onnx.NodeProto, inputs: list[Any], attributes: Any) -> None:
        if node.op_type == "Slice":  # ONNX's reference slices as Python does.
            self.known[node.output[0]] = OPERATORS["Slice"](*inputs, **attributes)
            return
        if node.op_type in ("Loop", "Scan"):
            raise self.unknown_error(node.op_type)
        if (
            node.op_type in ("ConstantOfShape", "Expand")
            and math.prod(inputs[-1].tolist()) > _MAX_VALUES
        ):
            raise ValueError(f"it makes over {_MAX_VALUES:,} values")
        values = {name: x for name, x in zip(node.input, inputs, strict=True) if name}
        describe = helper.make_empty_tensor_value_info
        graph = helper.make_graph(
            [node], "", [*map(describe, values)], [*map(describe, node.output)]
        )
        evaluator = ReferenceEvaluator(graph, opsets={"": self.opset})
        with np.errstate(all="ignore"):
            self.known |= zip(node.output, evaluator.run(None, values), strict=True)

    def add_sequence(self, kind: str, inputs: list[str], output: str, attributes: Any) -> None:
        """A list of tensors becomes the outputs of a Split."""
        if kind == "SequenceAt":
            self.aliases[output] = self.traced[inputs[0]][int(self.known[inputs[1]])]
            return
        axis = attributes.get("axis", 0)
        length, sizes = self.traced[inputs[0]].shape[axis], self.known[inputs[1]]
        sizes = sizes if sizes.ndim else np.diff([*range(0, length, int(sizes)), length])
        names = [f"{output}[{i}]" for i in range(len(sizes))]
        self.trace(Node("Split", inputs[:1], names, {"axis": axis, "split": sizes.tolist()}))
        self.traced[output] = names

    def modern(self, node: Node) -> Node:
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
                x = np.array([x[0] // self.batch, *x[1:]])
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
        if node.operator not in OPERATORS:
            raise self.unknown_error(node.operator)
        known = {name: _narrowed(self.known[name]) for name in node.inputs if name in self.known}
        traced = {name: self.traced[name] for name in node.inputs if name in self.traced}
        weights = {n: x for n, x in known.items() if x.dtype == np.float32 and x.size > 8}
        self.traced |= jax.eval_shape(lambda values: node.run(known | values), traced | weights)
        self.nodes.append(node)

    def unknown_error(self, first: str) -> RcjaxError:
        """Names the later ones too, so that the user needn't find them one by one."""
        varying, names = set(self.traced), {first}
        for node in self.pending:
            inputs = (self.aliases.get(name, name) for name in node.input)
            if not varying.isdisjoint(inputs) and node.op_type not in ("Shape", "Size"):
                varying.update(node.output)
                names.add(_operator(node))
        names -= {*OPERATORS, "Identity", "Dropout", "Upsample", "SplitToSequence", "SequenceAt"}
        advice = "rcjax.from_function can still use the model, as a black box"
        if any(word in name for name in names for word in _QUANTISED):
            advice = "Import the model as it was before it was quantised"
        listed = ", ".join(sorted(names))
        return RcjaxError(f"it uses operators that rcjax doesn't know: {listed}. {advice}")


def _leading_to(nodes: Sequence[onnx.NodeProto], outputs: list[str]) -> list[onnx.NodeProto]:
    """Another output may need an operator that rcjax lacks."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            kept.append(node)
            wanted.update(_reads(node))
    return kept[::-1]


def _reads(node: onnx.NodeProto) -> list[str]:
    inner = (name for a in node.attribute for each in a.g.node for name in _reads(each))
    return [name for name in (*node.input, *inner) if name]


def _operator(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _named(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name or node.output[0]!r}"


def _fault(error: Exception) -> str:
    if isinstance(error, NotImplementedError):
        return f"uses {error}, which rcjax can't run"
    if isinstance(error, jax.errors.JAXTypeError):
        return "gives a shape that depends on the picture, which rcjax can't compile"
    if isinstance(error, KeyError):
        return f"reads {error}, which nothing before it gives"
    return f"can't run on this input ({str(error).strip().partition(chr(10))[0][:200]})"


def _plain(attributes: dict[str, Any]) -> dict[str, Any]:
    return {k: v.decode() if isinstance(v, bytes) else v for k, v in attributes.items()}


def _narrowed(constant: Any) -> np.ndarray:
    """In JAX's types. The largest integers only ever stand for the end of an axis."""
    x = np.asarray(constant)
    if x.dtype.kind in "iu":
        return np.asarray(x.astype(np.int64).clip(-(2**31) + 1, 2**31 - 1), np.int32)
    return x if x.dtype == bool else x.astype(np.float32, copy=False)
