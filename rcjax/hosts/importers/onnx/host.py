"""An ONNX file as a host, which ONNX Runtime runs between its taps."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from onnx import TensorProto

from rcjax.core.backends import tuning
from rcjax.core.errors import RcjaxError
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.graph_host import GraphHost
from rcjax.hosts.host import Architecture, Host, Tap, check_input_size
from rcjax.hosts.importers.checking import HALF_TOLERANCE, TOLERANCE, check_against
from rcjax.hosts.importers.onnx import files
from rcjax.hosts.importers.onnx.freezing import translated
from rcjax.hosts.importers.onnx.stretches import Port, PortedGraph
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.hosts.task import Task
from rcjax.hosts.tasks import CLASSES, LABELS, RAW
from rcjax.models.graph.wiring import Place, Wiring
from rcjax.models.network import Features


@dataclasses.dataclass(eq=False)
class OnnxHost(Host):
    """Where JAX can run the graph too, it does so on an accelerator, and for gradients.

    Attributes:
      ports: the picture, the values that `wiring` names, and those whose shapes the graph reads.
      outputs: the names of those of the file's outputs that it answers with.
      is_converted: whether rcjax wrote the file, from PyTorch. No server expects its signature.
    """

    file: files.OnnxFile
    wiring: Wiring
    ports: Mapping[str, Port]
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    task: Task
    architecture: Architecture
    source_digest: str | None = None
    exported_from: str | None = None
    outputs: tuple[str, ...] = ()
    is_converted: bool = False
    name: str | None = None
    is_reimported: bool = False

    def __post_init__(self) -> None:
        self.graph = PortedGraph(self.file.model, self.ports)
        self.taps = tuple(
            Tap(name, place.grid if len(self.ports[place.value].shape) == 3 else None)
            for name, place in self.wiring.stages.items()
        )

    @property
    def onnx(self) -> "OnnxHost":
        return self

    @property
    def variables(self) -> Any:  # type: ignore[override]
        return self.in_jax().variables if self._runs_in_jax else {}

    @property
    def weight_count(self) -> float:
        return sum(np.prod(tensor.dims) for tensor in files.tensors_in(self.file.model))

    @property
    def has_costly_stops(self) -> bool:
        return not self._runs_in_jax  # They add nearly half to a small graph's time.

    @property
    def tolerance(self) -> float:
        """How far two right runs may differ. In int8 or float16, a cut changes the rounding."""
        types = {tensor.data_type for tensor in files.tensors_in(self.file.model)}
        is_coarse = types & {*files.HALVES, TensorProto.INT8, TensorProto.UINT8}
        return HALF_TOLERANCE if is_coarse else TOLERANCE

    @property
    def has_translation(self) -> bool:
        """Whether JAX can run it too."""
        return not isinstance(self._translation, str)

    @property
    def head_sizes(self) -> list[int]:
        """The number of values in each of the tensors that raw outputs join."""
        return [int(np.prod(self.graph.row_shape(vector.value))) for vector in self.wiring.head]

    @property
    def fixed_batch(self) -> int | None:
        start = next(x for x in self.file.model.graph.input if x.name == self.graph.image)
        sides = start.type.tensor_type.shape.dim
        return self.graph.batch if sides and sides[0].dim_value > 0 else None

    @property
    def obstacle_to_turns(self) -> str | None:
        """Why a drop-in file can't turn its answers back into a photo's own frame, if it can't."""
        if self.task is RAW:
            return "raw outputs may hold places in the picture, which rcjax can't turn back"
        if not isinstance(self.task, SpatialTask):
            return None
        if any(port.is_ragged for port in self.ports.values()):
            return "the number of its boxes depends on the picture"
        others = [x.name for x in self.file.model.graph.output if x.name not in self.outputs]
        return f"rcjax can't turn back its other output, {others[0]!r}" if others else None

    def run(
        self, variables: Any, x: Array, *, after: str | None = None, until: str | None = None
    ) -> Features:
        if not after:
            check_input_size(self, x)
        if self._runs_in_jax:
            return self.in_jax().run(variables, x, after=after, until=until)
        return self._run_graph(x, after, until)

    def embedding(self, features: Features) -> Array:
        return features["pooled"]

    def in_jax(self) -> Host:
        if isinstance(self._translation, str):
            raise RcjaxError(self._translation)
        return self._translation

    def uncut(self, x: np.ndarray) -> np.ndarray:
        """The logits, or else the embedding, from one run of the file's own nodes."""
        features = self._run_graph(jnp.asarray(x), None, None, with_maps=False)
        return np.asarray(features.get("logits", features["pooled"]))

    def in_graphs_form(self, x: Array, stage: str | None) -> tuple[str, Array]:
        """Names the port for the picture or for a tap, and arranges `x` as it is there."""
        place, x = self.wiring.stages[stage] if stage else self.wiring.image, jnp.float32(x)
        if not stage and self.ports[place.value].dtype == TensorProto.UINT8:
            x = jnp.round(x).clip(0, 255)
        return place.value, jnp.moveaxis(x, -1, place.channel_axis)

    def _run_graph(
        self, x: Array, after: str | None, until: str | None, *, with_maps: bool = True
    ) -> Features:
        wiring, names = self.wiring, list(self.wiring.stages)
        span = names[names.index(after) + 1 if after else 0 :]
        span = span[: span.index(until) + 1] if until in span else span
        maps: dict[str, tuple[str, Place]] = {}
        for name in span * with_maps:
            place = wiring.stages[name]
            if place.before_relu:
                maps[f"{name}/before_relu"] = place.before_relu, place
            maps[name] = place.value, place
        vectors = [] if until in names else [wiring.pooled, *wiring.head]
        ends = [*(value for value, _ in maps.values()), *(vector.value for vector in vectors)]
        values = self.graph(*self.in_graphs_form(x, after), ends)

        features = {
            name: jnp.moveaxis(values[value], place.channel_axis, -1)
            for name, (value, place) in maps.items()
        }
        if vectors:
            features["pooled"], *head = (self.graph.flattened(values[x.value], x) for x in vectors)
            if head:
                features["logits"] = self._logits(jnp.concatenate(head, axis=1))
        return features

    def _logits(self, head: Array) -> Array:
        if not self.wiring.inverse:
            return head
        return (CLASSES if self.wiring.inverse == "softmax" else LABELS).inverse_scores(head)

    @property
    def _runs_in_jax(self) -> bool:
        return not tuning().prefers_onnx_runtime and self.has_translation

    @functools.cached_property
    def _translation(self) -> GraphHost | str:
        """The same network in JAX, or the reason why there is none."""
        try:
            graph, weights = translated(self.file, self.wiring, self.ports[self.graph.image].shape)
            settings = self.preprocessing, self.classes, self.task, self.architecture
            origin = self.source_digest, self.exported_from, self.name, self.is_reimported
            host = GraphHost(graph, {"params": weights}, *settings, *origin)
            check_against(host, self.uncut, "ONNX Runtime", tolerance=self.tolerance)
        except RcjaxError as error:
            return str(error)
        return host
