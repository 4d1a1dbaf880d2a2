"""One of rcjax's own networks as a host."""

import dataclasses
import functools
from typing import Any

from jaxtyping import Array

from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.graph_host import graph_taps
from rcjax.hosts.host import Tap, answer, layer_shapes, map_taps, pooled
from rcjax.hosts.predictor import Apply
from rcjax.models.finite import check_weights
from rcjax.models.graph.network import GraphNetwork
from rcjax.models.network import Features, Network


@dataclasses.dataclass(eq=False)
class NetworkHost:
    network: Network
    variables: Any
    preprocessing: Preprocessing
    classes: tuple[str, ...] = ()
    name: str | None = None

    def __post_init__(self) -> None:
        check_weights(self.variables)

    @functools.cached_property
    def taps(self) -> tuple[Tap, ...]:
        if isinstance(self.network, GraphNetwork):
            return graph_taps(self.network.blueprint.graph)
        if grid := self.network.grid(self.preprocessing.crop):
            return tuple(Tap(name, grid) for name, x in layer_shapes(self).items() if len(x) == 2)
        return map_taps(self)

    def run(
        self, variables: Any, x: Array, *, after: str | None = None, until: str | None = None
    ) -> Features:
        _, features = self.network.apply(variables, x, after=after, until=until)
        return dict(features)

    def embedding(self, features: Features) -> Array:
        return pooled(features[self.network.embedding_layer])


def network_apply(network: Network, preprocessing: Preprocessing) -> Apply:
    """A network at inference, with whichever variables it is given."""
    return functools.partial(answer, NetworkHost(network, {}, preprocessing))
