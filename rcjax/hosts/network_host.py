"""One of rcjax's own networks as a host."""

import dataclasses
import functools
import json
from typing import Any

from jaxtyping import Array

from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.graph_host import graph_taps
from rcjax.hosts.host import Host, Tap, map_taps, pooled
from rcjax.hosts.predictor import Apply
from rcjax.hosts.tasks import CLASSES, Task
from rcjax.models.finite import check_weights
from rcjax.models.graph.network import GraphNetwork
from rcjax.models.network import Features, Network

_FOR_TRAINING = "axis_name", "last_frozen", "keeps_statistics"


@dataclasses.dataclass(eq=False)
class NetworkHost(Host):
    network: Network
    variables: Any
    preprocessing: Preprocessing
    classes: tuple[str, ...] = ()
    task: Task = CLASSES
    name: str | None = None
    is_reimported: bool = False

    def __post_init__(self) -> None:
        check_weights(self.variables)

    @functools.cached_property
    def architecture(self) -> str:  # type: ignore[override]
        """The network's class and fields. Defaults are left out, so a release may add a field."""
        settings = {
            field.name: value
            for field in dataclasses.fields(self.network)
            if isinstance(value := getattr(self.network, field.name), int | float | str | tuple)
            and value != field.default
            and field.name not in _FOR_TRAINING
        }
        return json.dumps([type(self.network).__name__, settings], sort_keys=True)

    @functools.cached_property
    def taps(self) -> tuple[Tap, ...]:  # type: ignore[override]
        if isinstance(self.network, GraphNetwork):
            return graph_taps(self.network.blueprint.graph)
        if grid := self.network.grid(self.preprocessing.input_size):
            return tuple(Tap(name, grid) for name, x in self.layer_shapes.items() if len(x) == 2)
        return map_taps(self)

    def run(
        self, variables: Any, x: Array, *, after: str | None = None, until: str | None = None
    ) -> Features:
        _, features = self.network.apply(variables, x, after=after, until=until)
        return dict(features)

    def embedding(self, features: Features) -> Array:
        return pooled(features[self.network.embedding_layer])


def network_apply(network: Network, preprocessing: Preprocessing) -> Apply:
    """Returns a function that runs the network for inference, from its variables and pixels."""
    return NetworkHost(network, {}, preprocessing).apply
