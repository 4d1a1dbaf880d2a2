"""Runs a stretch of an ONNX graph in ONNX Runtime, as one operation of a JAX program.

That operation is a primitive. So a compiled program computes only the values that it uses, and an
export can put the graph's own nodes in its place.
"""

import functools
import logging
import math
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from jax.extend.core import Primitive
from jax.interpreters import mlir, partial_eval
from jaxtyping import Array
from onnx import NodeProto, TensorProto, helper, numpy_helper

from rcjax.core.errors import RcjaxError
from rcjax.core.onnx_runtime import Session, session_of
from rcjax.core.threads import cores
from rcjax.data.batching import IN_FLIGHT
from rcjax.hosts.importers.onnx import protos
from rcjax.models.graph.wiring import Vector

logger = logging.getLogger(__name__)

_MOST_SESSIONS = 12  # Each has its own copy of its weights. A repair's pass takes up to nine.


class Port(NamedTuple):
    """A tensor of the graph, which rcjax reads and writes as float32.

    Attributes:
      shape: for one run of the graph.
      dtype: ONNX's number for its type.
      quantisation: the names of its scale and its zero point, if it has them.
      is_ragged: whether it is a table whose length depends on the picture. It is then only read,
        and cut or filled with zeros to its `shape`.
    """

    shape: tuple[int, ...]
    dtype: int
    quantisation: tuple[str, ...] = ()
    is_ragged: bool = False

    def with_rows(self, rows: int, columns: int) -> "Port":
        return self._replace(shape=(1, rows, columns), is_ragged=True)


class Stretch(NamedTuple):
    """Nodes that go from one float32 value to others, as ports give and take them."""

    nodes: list[NodeProto]
    start: str
    ends: list[str]


class PortedGraph:
    """A model with its `ports`: the picture, which is first, and what else is read or written."""

    def __init__(self, model: onnx.ModelProto, ports: Mapping[str, Port]) -> None:
        self.model, self.ports, self.image = model, ports, next(iter(ports))
        self.nodes = protos.in_order(model.graph.node)
        self._varying = protos.downstream(self.nodes, [self.image])
        self.batch = ports[self.image].shape[0]
        self._session = functools.lru_cache(_MOST_SESSIONS)(self._open)
        self._opening = threading.Lock()  # Or each batch in flight would open its own.

    def __call__(self, start: str, x: Array, ends: Sequence[str]) -> dict[str, Array]:
        """The values at some ports, given that at an earlier one. Each has a row for a picture."""
        ends = tuple(dict.fromkeys(ends))
        values = stretch_p.bind(x, graph=self, start=start, ends=ends)
        return dict(zip(ends, values, strict=True))

    def row_shape(self, port: str) -> tuple[int, ...]:
        shape = self.ports[port].shape
        if shape[:1] == (self.batch,):
            return shape[1:]
        return shape if self.batch == 1 else (int(np.prod(shape)) // self.batch,)

    def flattened(self, x: Any, vector: Vector) -> Any:
        """Makes a vector of each row of a port's values."""
        if self.ports[vector.value].shape[:1] == (self.batch,):
            axes = tuple(axis for axis in vector.averaged if axis)
        else:  # The rows have an axis that the value lacks.
            axes = tuple(axis + 1 for axis in vector.averaged)
        return (x.mean(axes) if axes else x).reshape(len(x), -1)

    def stretch(self, start: str, ends: Sequence[str]) -> Stretch:
        """Its nodes may also read the shapes of values that come before `start`."""
        made, first = self.written(start)
        readers, names = zip(*map(self._read, ends), strict=True)
        nodes = [*self.nodes, *(node for each in readers for node in each)]
        earlier = self._varying - protos.downstream(self.nodes, [start])
        constants = protos.needed(nodes, self.ports[start].quantisation)
        given = {start, *earlier, *(name for node in constants for name in node.output)}
        return Stretch([*constants, *made, *protos.needed(nodes, names, given)], first, [*names])

    def written(self, name: str) -> tuple[list[NodeProto], str]:
        """The nodes that make a port's tensor of floats, and the name of those."""
        port, floats = self.ports[name], f"{name}[written]"
        if port.quantisation:
            return [
                helper.make_node("QuantizeLinear", [floats, *port.quantisation], [name])
            ], floats
        if port.dtype != TensorProto.FLOAT:
            return [helper.make_node("Cast", [floats], [name], to=port.dtype)], floats
        return [], name

    def _read(self, name: str) -> tuple[list[NodeProto], str]:
        port, nodes, value = self.ports[name], [], name
        if port.quantisation:
            inputs, value = [name, *port.quantisation], f"{name}[read]"
            nodes.append(helper.make_node("DequantizeLinear", inputs, [value]))
        elif port.dtype != TensorProto.FLOAT:
            value = f"{name}[read]"
            nodes.append(helper.make_node("Cast", [name], [value], to=TensorProto.FLOAT))

        def then(operator: str, constant: np.ndarray, **attributes: Any) -> str:
            result, tensor = f"{name}[{len(nodes)}]", numpy_helper.from_array(constant)
            nodes.append(helper.make_node("Constant", [], [f"{result}[with]"], value=tensor))
            inputs = [value, f"{result}[with]"]
            nodes.append(helper.make_node(operator, inputs, [result], **attributes))
            return result

        if port.is_ragged:
            value = then("Reshape", np.array([1, -1, port.shape[2]], np.int64))
            value = then("Concat", np.zeros(port.shape, np.float32), axis=1)
            value = then("Gather", np.arange(port.shape[1], dtype=np.int64), axis=1)
        elif port.shape[:1] != (self.batch,):
            value = then("Reshape", np.array([-1, *self.row_shape(name)], np.int64))
        return nodes, value

    def _open(self, start: str, ends: tuple[str, ...]) -> tuple[Stretch, Session]:
        stretch = self.stretch(start, ends)
        first = helper.make_tensor_value_info(
            stretch.start, TensorProto.FLOAT, self.ports[start].shape
        )
        model = protos.with_graph(self.model, stretch.nodes, first, stretch.ends)
        made = {stretch.start, *(name for node in stretch.nodes for name in node.output)}
        for name in self._varying.intersection(protos.measured_by(stretch.nodes)) - made:
            stand_in = np.zeros(self.ports[name].shape, np.uint8)  # Only its shape is read.
            model.graph.initializer.append(numpy_helper.from_array(stand_in, name))
        return stretch, session_of(model, threads=1, may_use_gpu=True)

    def run(self, x: np.ndarray, start: str, ends: tuple[str, ...]) -> list[np.ndarray]:
        """Runs pictures one by one, unless the graph has a fixed batch, so none affects another."""
        with self._opening:
            stretch, session = self._session(start, ends)
        results = [np.empty((len(x), *self.row_shape(end)), np.float32) for end in ends]

        def run_from(row: int) -> None:
            rows = np.arange(row, row + self.batch)
            values = session.run(stretch.ends, {stretch.start: x[rows.clip(0, len(x) - 1)]})
            for end, result, value in zip(ends, results, values, strict=True):
                if value.shape[1:] != result.shape[1:] or len(value) != self.batch:
                    raise RcjaxError(f"the shape of its value {end!r} depends on the picture")
                result[row : row + self.batch] = value[: len(x) - row]

        # A picture to each core is quicker than all cores to each. The threads are new, so that
        # they inherit XLA's flushing of denormal numbers, without which DenseNet is very slow.
        starts, threads = range(0, len(x), self.batch), math.ceil(cores() / IN_FLIGHT)
        with ThreadPoolExecutor(threads) as pool:
            list((pool.map if min(threads, len(starts)) > 1 else map)(run_from, starts))
        return results


def _shapes(x: Any, *, graph: PortedGraph, start: str, ends: tuple[str, ...]) -> list[Any]:
    return [jax.core.ShapedArray((x.shape[0], *graph.row_shape(end)), np.float32) for end in ends]


def _eagerly(x: Array, *, graph: PortedGraph, start: str, ends: tuple[str, ...]) -> list[Array]:
    return jax.device_put(graph.run(np.asarray(x), start, ends))


def _lowered(context: Any, x: Any, *, graph: PortedGraph, start: str, ends: tuple[str, ...]) -> Any:
    """`jax.pure_callback` would copy `x` on XLA's own threads, which may all be waiting for us."""

    def run(x: np.ndarray) -> tuple[np.ndarray, ...]:
        try:
            return tuple(graph.run(x, start, ends))
        except RcjaxError as error:  # XLA would bury it. Outputs of NaN stop the job instead.
            logger.error("The model failed on a picture: %s.", error)
            return tuple(np.full(each.shape, np.nan, np.float32) for each in context.avals_out)

    return mlir.emit_python_callback(
        *(context, run, None, [x], context.avals_in, context.avals_out),
        has_side_effect=False,
        returns_token=False,
    )[0]


def _without_unused(used: list[bool], *arguments: Any) -> tuple[list[bool], Any]:
    """A value that leaves ONNX Runtime keeps it from fusing the nodes on either side."""
    equation = arguments[-1]  # Newer releases of JAX pass more before it.
    if not any(used):
        return [False], None
    places = np.flatnonzero(used)
    params = equation.params | {"ends": tuple(equation.params["ends"][i] for i in places)}
    return [True], equation.replace(outvars=[equation.outvars[i] for i in places], params=params)


stretch_p = Primitive("onnx_stretch")
stretch_p.multiple_results = True
stretch_p.def_abstract_eval(_shapes)
stretch_p.def_impl(_eagerly)
mlir.register_lowering(stretch_p, _lowered, cacheable=False)
partial_eval.dce_rules[stretch_p] = _without_unused
