"""An imported graph as a host."""

import dataclasses
from typing import Any

from jaxtyping import Array

from rcjax.core.errors import RcjaxError
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.host import Architecture, Tap
from rcjax.hosts.tasks import Task
from rcjax.models.finite import check_weights
from rcjax.models.graph.graph import Graph
from rcjax.models.network import Features


@dataclasses.dataclass(eq=False)
class GraphHost:
    """A `Host` that runs a graph.

    Attributes:
      identity: a digest of the source's weights, which each exporter rounds in its own way.
      exported_from: if `rcjax export` wrote the graph, the digest of the network that it holds.
    """

    graph: Graph
    variables: Any
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    task: Task
    identity: str
    architecture: Architecture
    exported_from: str | None = None
    name: str | None = None
    is_reframed: bool = False

    def __post_init__(self) -> None:
        check_weights(self.variables)

    @property
    def taps(self) -> tuple[Tap, ...]:
        return graph_taps(self.graph)

    def run(
        self, variables: Any, x: Array, *, after: str | None = None, until: str | None = None
    ) -> Features:
        if not after and x.shape[1] != self.preprocessing.crop:
            raise RcjaxError(
                f"This model takes only {self.preprocessing.crop} px input. For another size, "
                "import it again with --size."
            )
        return self.graph.run(variables["params"], x, after, until)

    def embedding(self, features: Features) -> Array:
        return features["pooled"]


def graph_taps(graph: Graph) -> tuple[Tap, ...]:
    return tuple(Tap(name, (side, side) if side else None) for name, side in graph.taps.items())
