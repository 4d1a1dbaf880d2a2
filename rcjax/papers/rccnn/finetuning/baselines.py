"""RC-CNN's baselines, for a network that is already trained.

To change every convolution, as they do from scratch, would undo what it has learned and misalign
its residual branches. So SI-CNN changes only the first, and TI-CNN warps the output of each stage.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array
from ml_collections import ConfigDict

from rcjax.core.errors import RcjaxError
from rcjax.hosts.host import Tap
from rcjax.models.graph.network import GraphNetwork
from rcjax.models.graph.nodes import Node
from rcjax.models.network import Features, Layer, Layers, Network
from rcjax.papers.rccnn import baselines


def with_baseline(network: Network, model: ConfigDict) -> Network:
    if model.baseline == "none":
        return network
    if network.rewrite:
        raise RcjaxError(f"{model.pretrained} is a baseline already. Set model.baseline=none.")
    if model.baseline == "si" and isinstance(network, GraphNetwork):
        return _graph_over_scales(network, model.pretrained)
    own = {"si": _first_over_scales, "ti": _warped_stages}
    return network.clone(rewrite=own.get(model.baseline) or baselines.from_scratch(model))


def _first_over_scales(layers: Layers, train: bool) -> Layers:
    first = next(iter(layers))
    return layers | baselines.scale_invariant({first: layers[first]}, train)


def _graph_over_scales(network: GraphNetwork, name: str) -> Network:
    graph = network.blueprint.graph
    first = next((node for node in graph.nodes if node.operator == "Conv"), None)
    if first is None:
        raise RcjaxError(f"The baseline si needs a convolution, and {name} has none.")
    nodes = [_OverScales(*node) if node is first else node for node in graph.nodes]
    graph = graph._replace(nodes=nodes)
    return network.clone(blueprint=dataclasses.replace(network.blueprint, graph=graph))


class _OverScales(Node):
    def run(self, values: Mapping[str, Any]) -> dict[str, Array]:
        source, result = self.inputs[0], self.outputs[0]

        def convolve(x: Array) -> Array:
            found = Node.run(self, {**values, source: jnp.moveaxis(x, -1, 1)})
            return jnp.moveaxis(found[result], 1, -1)

        best = baselines.over_scales(convolve, jnp.moveaxis(values[source], 1, -1))
        return {result: jnp.moveaxis(best, -1, 1)}


def _warped_stages(layers: Layers, train: bool) -> Layers:
    def warped(layer: Layer, x: Array) -> Features:
        features = layer(x)
        return features | {"": _RandomWarp()(features[""])}

    return {name: functools.partial(warped, x) for name, x in layers.items()} if train else layers


class _RandomWarp(nn.Module):
    """Warps a map or a grid of tokens, by one draw for the whole batch. A vector stays as it is."""

    def __call__(self, x: Array) -> Array:
        if x.ndim == 2:
            return x
        tap = Tap("", (math.isqrt(x.shape[1]),) * 2 if x.ndim == 3 else None)
        return tap.with_map(x, baselines.randomly_warped(tap.as_map(x), self.make_rng("dropout")))
