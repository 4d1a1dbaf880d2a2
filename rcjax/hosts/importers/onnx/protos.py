"""Walks and copies ONNX's own nodes, whose branches and loops may read values from outside."""

import graphlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import onnx
from onnx import NodeProto, helper

from rcjax.core.errors import RcjaxError

_MEASURES = "Shape", "Size"  # They read a value, but nothing of what the picture shows.


def reads(node: NodeProto) -> list[str]:
    """Names a node's inputs, and the outer values that its subgraphs use."""
    names = [name for name in node.input if name]
    for graph in _subgraphs(node):
        inner = [*(x for each in graph.node for x in reads(each)), *(x.name for x in graph.output)]
        own = _defined_in(graph)
        names += [name for name in inner if name not in own]
    return names


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Sorts nodes so that each follows those that it reads. Sorted ones keep their order."""
    makers = {name: place for place, node in enumerate(nodes) for name in node.output}
    earlier = {i: [makers[x] for x in reads(node) if x in makers] for i, node in enumerate(nodes)}
    if all(maker < place for place in earlier for maker in earlier[place]):
        return list(nodes)
    try:
        return [nodes[place] for place in graphlib.TopologicalSorter(earlier).static_order()]
    except graphlib.CycleError as error:
        raise RcjaxError("its nodes form a cycle") from error


def needed(
    nodes: Sequence[NodeProto], wanted: Iterable[str], given: Iterable[str] = ()
) -> list[NodeProto]:
    """Returns the nodes that it takes to get from some values to others, in order."""
    given = set(given)
    missing, kept = set(wanted) - given, []
    for node in reversed(nodes):
        if not missing.isdisjoint(node.output):
            kept.append(node)
            missing.update(name for name in reads(node) if name not in given)
    return kept[::-1]


def downstream(nodes: Sequence[NodeProto], sources: Iterable[str]) -> set[str]:
    """Names the `sources`, and each value that depends on more of them than their shapes."""
    reached = set(sources)
    for node in nodes:
        if node.op_type not in _MEASURES and not reached.isdisjoint(reads(node)):
            reached.update(name for name in node.output if name)
    return reached


def measured_by(nodes: Iterable[NodeProto]) -> list[str]:
    """Names the values whose shapes are read."""
    return [node.input[0] for node in nodes if node.op_type in _MEASURES]


def rewired(node: NodeProto, source_of: Callable[[str], str]) -> NodeProto:
    """Copies a node, which reads `source_of(name)` in place of each name."""
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = [name and source_of(name) for name in node.input]
    for graph in _subgraphs(copy):
        sources = {name: source_of(name) for name in reads(node)}
        sources = {old: new for old, new in sources.items() if old not in _defined_in(graph)}
        inner = [rewired(each, lambda x, to=sources: to.get(x, x)) for each in graph.node]  # type: ignore[misc]
        del graph.node[:]
        graph.node.extend(inner)
        for output in graph.output:
            output.name = sources.get(output.name, output.name)
    return copy


def with_graph(
    model: onnx.ModelProto,
    nodes: Sequence[NodeProto],
    start: onnx.ValueInfoProto,
    outputs: Iterable[str],
) -> onnx.ModelProto:
    """Makes a model of some nodes, with those of `model`'s weights that they read."""
    ends = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph([], "part", [start], ends)
    part = helper.make_model(graph, opset_imports=model.opset_import)
    part.ir_version = max(model.ir_version, 4)  # Before that, weights had to be inputs too.
    part.graph.node.extend(nodes)
    copy_weights(model.graph, part.graph)
    return part


def copy_weights(source: onnx.GraphProto, target: onnx.GraphProto) -> None:
    """Gives `target` the weights that its nodes and outputs use."""
    used = {*(x for node in target.node for x in reads(node)), *(x.name for x in target.output)}
    for tensor in source.initializer:
        if tensor.name in used:
            target.initializer.add().CopyFrom(tensor)
    target.sparse_initializer.extend(x for x in source.sparse_initializer if x.values.name in used)


def _subgraphs(node: NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _defined_in(graph: onnx.GraphProto) -> set[str]:
    made = (name for node in graph.node for name in node.output)
    return {*(x.name for x in (*graph.input, *graph.initializer)), *made}
