"""An imported graph as a host."""

import dataclasses
from typing import Any

from jaxtyping import Array

from rcjax.core.sizes import Size
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.host import Architecture, Host, Tap, check_input_size
from rcjax.hosts.task import Task
from rcjax.models.finite import check_weights
from rcjax.models.graph.graph import Graph
from rcjax.models.network import Features


@dataclasses.dataclass(eq=False)
class GraphHost(Host):
    """Runs a graph. `source_digest` is of the original weights, as exporters round differently."""

    graph: Graph
    variables: Any
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    task: Task
    architecture: Architecture
    source_digest: str | None = None
    exported_from: str | None = None
    name: str | None = None
    is_reimported: bool = False

    def __post_init__(self) -> None:
        check_weights(self.variables)
        self.taps = graph_taps(self.graph)

    def run(
        self, variables: Any, x: Array, *, after: str | None = None, until: str | None = None
    ) -> Features:
        if not after:
            check_input_size(self, x)
        return self.graph.run(variables["params"], x, after, until)

    def embedding(self, features: Features) -> Array:
        return features["pooled"]


def graph_taps(graph: Graph) -> tuple[Tap, ...]:
    return tuple(Tap(name, Size.of(grid) if grid else None) for name, grid in graph.taps.items())
