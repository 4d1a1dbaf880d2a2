"""Outlines any graph that ONNX Runtime runs, from the shapes that its values have in one pass.

The outline is for `Structure` to read, and is never run. So it needs no operator's meaning.
"""

import collections
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from rcjax.core.errors import RcjaxError
from rcjax.core.onnx_runtime import session_of
from rcjax.core.sizes import Size
from rcjax.data.probes import probe_pictures
from rcjax.hosts.importers.onnx import protos
from rcjax.hosts.importers.onnx.inputs import Input
from rcjax.hosts.importers.onnx.stretches import Port
from rcjax.models.graph.nodes import Node, needed
from rcjax.models.graph.structure import Structure
from rcjax.models.graph.wiring import Place, Vector, Wiring

_MAX_VALUES = 2**29  # In one tensor. A small file could otherwise ask for any memory.
_FLOATS = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE
_BYTES = TensorProto.INT8, TensorProto.UINT8
_PASSED_ON = "Identity", "Dropout", "DequantizeLinear", "ZipMap"
_SELECTIONS = "NonMaxSuppression", "NonZero", "Compress", "Unique"  # The picture sets their shapes.
# What a quantised or a fused operator adds to the plain one's name.
_AFFIXES = re.compile(r"^(QLinear|Q(?=Gemm)|Fused|DynamicQuantize(?=MatMul))|Integer(ToFloat)?$")


class Survey(NamedTuple):
    """A graph at one size of picture.

    Attributes:
      nodes: those that depend on the picture, without quantising or passing a value on.
      ports: each tensor that depends on the picture.
      aliases: for a value that `nodes` leave out, the one that holds the same numbers.
      ragged: the values whose shapes depend on the picture.
      measured: the values whose shapes the graph reads.
    """

    image: Input
    size: Size
    nodes: list[Node]
    ports: dict[str, Port]
    aliases: dict[str, str]
    ragged: set[str]
    measured: list[str]

    def source(self, name: str) -> str:
        return self.aliases.get(name, name)

    def holds_floats(self, name: str) -> bool:
        """Whether a value is a tensor of real numbers, if only once it is dequantised."""
        port = self.ports.get(name)
        return bool(port and (port.dtype in _FLOATS or port.quantisation))

    def sample(self, output: str) -> np.ndarray | None:
        """Zeros like one picture's part of an output, unless that isn't a tensor of numbers."""
        name = self.source(output)
        if name not in self.ports or self.ports[name].dtype == TensorProto.STRING:
            return None
        return np.broadcast_to(0.0 if self.holds_floats(name) else 0, self._shape(name))

    def raw_values(self, outputs: Sequence[str]) -> list[str]:
        """The numbers among the outputs. A selection, such as of boxes, gives what it is from."""
        names = [self.source(name) for name in outputs if self.sample(name) is not None]
        for node in reversed(self.nodes):
            if not self.ragged.intersection(node.outputs).isdisjoint(names):
                names += [x for x in node.inputs if x in self.ragged or self.holds_floats(x)]
        return [name for name in dict.fromkeys(names) if name not in self.ragged]

    def structure(self, values: Sequence[str]) -> Structure:
        """The graph up to one value, or up to several as if they were joined."""
        shapes = {name: self._shape(name) for node in self.nodes for name in node.outputs}
        shapes[self.image.name] = self._shape(self.image.name)
        opaque = {x for x in shapes if x in self.ragged or not self.holds_floats(x)}
        if len(values) == 1:
            return Structure(self.nodes, shapes, self.size, values[0], opaque)
        nodes = [*self.nodes, Node("Join", values, [""], {})]
        return Structure(nodes, shapes | {"": ()}, self.size, "", opaque | {""})

    def wiring(
        self, whole: Structure, head: Sequence[Vector], embedding: Structure | None = None
    ) -> Wiring:
        """`embedding` is the graph up to that. By default it is the input of the head."""
        taps = [x for x in whole.taps() if not embedding or x.value in embedding.cuts]
        pooled = (embedding or whole).output if embedding or not head else whole.head_input()
        return self._wired(taps, (embedding or whole).vector(pooled), head)

    def dense_wiring(self, values: Sequence[str]) -> Wiring:
        """For outputs that are no vector. The embedding is then the mean of the last tap."""
        whole, head = self.structure(values), [*map(Vector, values)]
        if len(values) == 1 and values[0] not in self.ragged and not whole.spatial_axes(values[0]):
            return self.wiring(whole, head)
        taps = whole.backbone_taps()
        return self._wired(taps, whole.vector(taps[-1].value if taps else values[0]), head)

    def _wired(self, taps: Sequence[Place], pooled: Vector, head: Sequence[Vector]) -> Wiring:
        earlier = {name for node in needed(self.nodes, [pooled.value]) for name in node.outputs}
        # Reading the floats inside a quantised layer would take it out of int8.
        taps = [
            x._replace(before_relu=None) if self.ports[x.value].quantisation else x
            for x in taps
            if x.value in earlier
        ]
        image = Place(self.image.name, self.size, 1 if self.image.channels_first else 3)
        return Wiring(image, tuple(taps), pooled, tuple(head))

    def ports_for(self, wiring: Wiring) -> dict[str, Port]:
        """Those that a host needs."""
        return {x: self.ports[x] for x in [*wiring.values, *self.measured] if x in self.ports}

    def _shape(self, name: str) -> tuple[int, ...]:
        shape = self.ports[name].shape if name in self.ports else ()
        return (1, *shape[1:]) if shape[:1] == (self.image.batch,) else shape


def survey(model: onnx.ModelProto, image: Input, size: Size) -> Survey:
    """Raises a `RunError` if the graph doesn't run on pictures of this size."""
    outputs = [value.name for value in model.graph.output]
    nodes = protos.needed(protos.in_order(model.graph.node), outputs)
    varying = protos.downstream(nodes, [image.name])
    ports = _ports(model, nodes, image, size, varying)
    for name, parameters in _quantisations(nodes, ports).items():
        ports[name] = ports[name]._replace(quantisation=parameters)
    measured = protos.measured_by(nodes)
    nodes = [node for node in nodes if not varying.isdisjoint(node.output)]
    selected = (name for node in nodes if node.op_type in _SELECTIONS for name in node.output)
    outline, aliases = _outlined(nodes, varying, outputs)
    ragged = protos.downstream(nodes, selected)
    return Survey(image, size, outline, ports, aliases, ragged, measured)


def _ports(
    model: onnx.ModelProto, nodes: list[NodeProto], image: Input, size: Size, varying: set[str]
) -> dict[str, Port]:
    """Asks ONNX Runtime for each value's type, and then runs the graph for the tensors' shapes."""
    shape = image.batch, *image.shape(size)
    start = helper.make_tensor_value_info(image.name, image.dtype, shape)
    names = [name for node in nodes for name in node.output if name]
    types = {image.name: image.dtype}
    for value in session_of(protos.with_graph(model, nodes, start, names), plain=True).outputs:
        if math.prod(n for n in value.shape if isinstance(n, int)) > _MAX_VALUES:
            raise RcjaxError(f"its value {value.name!r} has over {_MAX_VALUES:,} numbers")
        if value.name in varying and (kind := re.fullmatch(r"tensor\((\w+)\)", value.type)):
            types[value.name] = TensorProto.DataType.Value(kind[1].upper())
    measures = [helper.make_node("Shape", [name], [f"{name}[measure]"]) for name in types]
    names = [node.output[0] for node in measures]
    session = session_of(protos.with_graph(model, nodes + measures, start, names), plain=True)
    shapes = session.run(names, image.feed(probe_pictures(1, size, image.channels)[0] / 255))
    return {x: Port(tuple(n.tolist()), types[x]) for x, n in zip(types, shapes, strict=True)}


def _quantisations(nodes: list[NodeProto], ports: Mapping[str, Port]) -> dict[str, tuple[str, ...]]:
    """Finds each quantised tensor's scale and zero point, which follow it in a reader's inputs."""
    found: dict[str, tuple[str, ...]] = {}
    for node in nodes:
        if node.op_type.startswith(("DequantizeLinear", "QLinear", "QGemm")):
            for place, name in enumerate(node.input):
                parameters = tuple(filter(None, node.input[place + 1 : place + 3]))
                is_bytes = name in ports and ports[name].dtype in _BYTES
                if is_bytes and len(parameters) == 2 and ports.keys().isdisjoint(parameters):
                    found[name] = parameters
    return found


def _outlined(
    nodes: list[NodeProto], varying: set[str], outputs: list[str]
) -> tuple[list[Node], dict[str, str]]:
    """Makes a quantised graph read as the float one that it came from."""
    aliases: dict[str, str] = {}
    kept: list[Node] = []
    for node in nodes:
        inputs = [aliases.get(name, name) for name in protos.reads(node) if name in varying]
        if node.op_type in _PASSED_ON:
            aliases[node.output[0]] = inputs[0]
        else:
            orders: Any = {x.name: list(x.ints) for x in node.attribute if x.name == "perm"}
            made = [name for name in node.output if name]
            kept.append(Node(_AFFIXES.sub("", node.op_type), inputs, made, orders))

    # A value that is only ever quantised stays inside its maker, as runtimes fuse the two.
    readers = collections.Counter(name for node in kept for name in node.inputs)
    readers.update(aliases.get(name, name) for name in outputs)
    outline: list[Node] = []
    quantised: dict[str, str] = {}
    made_here = {name for node in kept for name in node.outputs}
    for each in reversed(kept):
        each = each._replace(outputs=[quantised.get(name, name) for name in each.outputs])
        if each.operator != "QuantizeLinear":
            outline.append(each)
        elif readers[each.inputs[0]] == 1 and each.inputs[0] in made_here:
            quantised[each.inputs[0]] = each.outputs[0]
        else:
            outline.append(each._replace(operator="Cast"))
    return outline[::-1], aliases
