"""An imported graph as one of rcjax's own networks, so that it can be trained like them."""

import dataclasses
import functools
from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.models.graph.graph import Graph
from rcjax.models.graph.nodes import needed
from rcjax.models.network import Features, Layers, Network

# The inputs that training may move. Others hold statistics, or a divisor that must keep its sign.
_LEARNED_INPUTS = {
    **dict.fromkeys(("Add", "Concat", "Einsum", "Gemm", "MatMul", "Mul"), slice(None)),
    **dict.fromkeys(("Conv", "ConvTranspose", "PRelu", "Transpose"), slice(None)),
    **dict.fromkeys(("BatchNormalization", "GroupNormalization"), slice(3)),
    **dict.fromkeys(("InstanceNormalization", "LayerNormalization", "RMSNormalization"), slice(3)),
}


@dataclasses.dataclass(eq=False)
class Blueprint:
    """A graph and the shapes of its weights. Unlike them, it can be a Flax module's attribute."""

    graph: Graph
    shapes: Mapping[str, tuple[int, ...]]

    def fixed_weights(self) -> set[str]:
        """Names the weights that no gradient may change, such as BatchNorm's statistics."""
        return {
            name
            for node in self.graph.nodes
            for name in set(node.inputs)
            - set(node.inputs[_LEARNED_INPUTS.get(node.operator, slice(0))])
            if name in self.shapes
        }


class GraphNetwork(Network):
    """A graph as a Flax module. Its layers are the graph's taps, then "pooled" and "logits".

    Attributes:
      keeps_head: whether the logits are the graph's own, or a new layer's on "pooled".
    """

    width: int = 0
    blueprint: Blueprint = None  # type: ignore[assignment]  # Fields with defaults come before it.
    keeps_head: bool = True

    fc_layers = ("pooled", "logits")
    embedding_layer = "pooled"

    @property
    def conv_layers(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.blueprint.graph.taps)[-2:]

    def layers(self, train: bool, example_ids: Array | None) -> Layers:
        taps = list(self.blueprint.graph.taps)
        befores = [None, *taps]
        ends: Features = {}  # A graph's logits needn't come from "pooled", so both are run at once.

        def stage(after: str | None, name: str, x: Array) -> Features:
            features = self._run(x, after, name)
            return {key.partition("/")[2]: value for key, value in features.items()}

        def pooled(x: Array) -> Features:
            ends.update(self._run(x, befores[-1], "logits" if self.keeps_head else "pooled"))
            return {"": ends["pooled"]}

        return {
            **{b: functools.partial(stage, a, b) for a, b in zip(befores, taps, strict=False)},
            "pooled": pooled,
            **({"logits": lambda _: {"": ends["logits"]}} if self.keeps_head else self.head()),
        }

    def _run(self, x: Array, after: str | None, until: str) -> Features:
        graph, shapes = self.blueprint.graph, self.blueprint.shapes
        wanted = [until, "pooled"] if until == "logits" else [until]
        nodes = needed(graph.nodes, wanted, [after or "image"])
        names = dict.fromkeys(name for node in nodes for name in node.inputs if name in shapes)
        weights = {  # Two stages may share a weight, which can be declared only once.
            name: self.get_variable("params", name)
            if self.has_variable("params", name)
            else self.param(name, nn.initializers.zeros, shapes[name])
            for name in names
        }
        return graph.run(weights, x.astype(jnp.float32), after, until)
