"""Puts an ONNX host's own nodes into the graph that is being written."""

import copy
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import onnx
import onnx.version_converter

from rcjax.core.errors import RcjaxError
from rcjax.exporting import movement
from rcjax.exporting.builder import BATCH, OLDEST_OPSET, Builder, Value
from rcjax.hosts.importers.checking import first_line
from rcjax.hosts.importers.onnx import protos
from rcjax.hosts.importers.onnx.files import opset_of
from rcjax.hosts.importers.onnx.stretches import PortedGraph


class Splicer:
    """Starts a graph in the host's opset. The first copy of each node keeps its names.

    Attributes:
      reserved: the names that a copy can't keep.
      exact: a tensor and a distance. The host gets its values wherever ours are as near as that.
    """

    def __init__(self, graph: PortedGraph, image: str) -> None:
        """`image` names the input of the graph that is written."""
        self.graph = PortedGraph(_in_our_opsets(graph.model), graph.ports)
        self.reserved = {image, self.graph.image}
        self.exact: tuple[str, float] | None = None
        self._latest: dict[str, str] = {}  # What each of the host's values is called in this pass.
        self._named: set[str] = set()

        self._own = {name for node in self.graph.nodes for name in node.output}
        prefix = "rcjax/"
        while any(name.startswith(prefix) for name in self._own):  # A drop-in file was imported.
            prefix += "rcjax/"
        self.builder = Builder(image, opset_of(self.graph.model), prefix)
        self.builder.rules["onnx_stretch"] = self._stretch
        constants = [node for node in self.graph.nodes if node.op_type == "Constant"]
        self._shared = {node.output[0] for node in constants}  # They may be all of the weights.
        self.builder.nodes += constants

    def start_pass(self, image: str) -> None:
        self._latest = {self.graph.image: image}

    def write(self, port: str, tensor: str, b: Builder | None = None) -> None:
        """Gives a port the floats in `tensor`, for the nodes that are copied after this."""
        nodes, floats = self.graph.written(port)
        self._latest[floats] = tensor
        self._copy(b or self.builder, nodes)

    def finish(self, outputs: Sequence[str]) -> list[str]:
        """Copies whatever the pass still needs for the graph's own outputs, and names those."""
        self._copy(self.builder, protos.needed(self.graph.nodes, outputs, self._latest))
        return [self._latest.get(name, name) for name in outputs]

    def model(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        """Completes the builder's graph with the host's weights and opsets."""
        own = self.graph.model
        model = onnx.helper.make_model(graph, opset_imports=own.opset_import)
        model.ir_version = max(own.ir_version, 4)  # Before that, weights had to be inputs too.
        protos.copy_weights(own.graph, model.graph)
        return model

    def _stretch(
        self, b: Builder, results: Any, x: Value, *, start: str, ends: tuple[str, ...], **_: Any
    ) -> list[Value]:
        """Each of a picture's views has a pass of its own, as the host's batch may be fixed."""
        if (views := x.shape[0] // BATCH) == 1:
            return self._pass(b, x, start, ends)

        def like(value: Any, *leading: int) -> Any:
            return jax.ShapeDtypeStruct((*leading, *value.shape[1:]), value.dtype)

        by_view = movement.RULES["reshape"](b, like(x, BATCH, views), x)
        parts = movement.RULES["unstack"](b, [like(x, BATCH)] * views, by_view, axis=1)
        passes = [self._pass(b, part, start, ends) for part in parts]
        stacks = (
            movement.RULES["stack"](b, like(result, BATCH, views), *values, axis=1)
            for result, *values in zip(results, *passes, strict=True)
        )
        return [movement.RULES["reshape"](b, *pair) for pair in zip(results, stacks, strict=True)]

    def _pass(self, b: Builder, x: Value, start: str, ends: tuple[str, ...]) -> list[Value]:
        stretch, tensor = self.graph.stretch(start, ends), b.emit(x)
        if start == self.graph.image:
            self._latest = {}
            if self.exact:
                is_near = b.add(
                    "Less",
                    b.add("Abs", b.add("Sub", tensor, self.exact[0])),
                    np.float32(self.exact[1]),
                )
                tensor = b.add("Where", is_near, self.exact[0], tensor)
        self._latest[stretch.start] = tensor
        made = {name for node in stretch.nodes for name in node.output}
        measured = set(protos.measured_by(stretch.nodes)) - made
        self._copy(b, [*protos.needed(self.graph.nodes, measured, self._latest), *stretch.nodes])
        shapes = [(BATCH, *self.graph.row_shape(end)) for end in ends]
        names = [self._latest[name] for name in stretch.ends]
        return [Value.of(*pair, np.float32) for pair in zip(names, shapes, strict=True)]

    def _copy(self, b: Builder, nodes: Sequence[onnx.NodeProto]) -> None:
        for node in (node for node in nodes if self._shared.isdisjoint(node.output)):
            added = protos.rewired(node, lambda name: self._latest.get(name, name))
            for place, name in enumerate(node.output):
                if name:
                    is_free = name in self._own and name not in self.reserved
                    added.output[place] = name if is_free else b.name(node.op_type)
                    self._latest[name] = added.output[place]
                    self.reserved.add(name)
            if node.name and node.name in self._named:
                added.name = b.name(node.op_type)
            self._named.add(node.name)
            b.nodes.append(added)


def _in_our_opsets(model: onnx.ModelProto) -> onnx.ModelProto:
    if (opset := opset_of(model)) >= OLDEST_OPSET:
        return model
    model, nodes = copy.deepcopy(model), protos.in_order(model.graph.node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    if not opset:  # All of its nodes are from other domains.
        model.opset_import.add(domain="", version=OLDEST_OPSET)
    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise RcjaxError(
            f"a repair needs opset {OLDEST_OPSET}, and ONNX can't convert this model from {opset} "
            f"({first_line(error)}). Export the model again with a later opset"
        ) from error
