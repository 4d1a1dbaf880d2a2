"""What a host makes of pictures, and the places in it where a lens can sit."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.core.errors import RcjaxError
from rcjax.hosts.host import Host
from rcjax.hosts.predictor import Output
from rcjax.models.network import Features

Tree = TypeVar("Tree")
BATCH_SIZE = 16


class View(NamedTuple):
    """The host's reading of a batch, with or without a lens.

    `maps` are taken before their ReLU where the host offers that, as they then hold more.
    """

    maps: Features
    logits: Float[Array, "batch classes"]
    embedding: Float[Array, "batch dimensions"]

    @classmethod
    def of(cls, output: Output, layers: Iterable[str]) -> "View":
        maps = {layer: map_of(output.features, layer) for layer in layers}
        return cls(maps, output.logits, output.embedding)


@dataclasses.dataclass(frozen=True)
class Site:
    """A place for lenses.

    Attributes:
      host: the network that they are put in.
      first, second: the consecutive layers whose maps a lens corrects.
      rectified: the layers that end in a ReLU, which a corrected map must pass through too.
    """

    host: Host
    first: str
    second: str
    rectified: tuple[str, ...]

    def activate(self, layer: str, x: Array) -> Array:
        return jax.nn.relu(x) if layer in self.rectified else x


def map_of(features: Features, layer: str) -> Array:
    return features.get(f"{layer}/before_relu", features[layer]).astype(jnp.float32)


def late_maps(host: Host) -> tuple[str, ...]:
    """The host's last three feature maps. A lens before them would cost most of a second pass."""
    layers = tuple(name for name, shape in host.shapes().items() if len(shape) == 3)[-3:]
    if len(layers) < 2:
        raise RcjaxError("A repair needs two layers or more that give feature maps. Name more.")
    return layers


def rows(tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda x: x[index], tree)


def joined(trees: Iterable[Tree]) -> Tree:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def count(tree: Any) -> int:
    return len(jax.tree.leaves(tree)[0])


def batches(tree: Tree) -> Iterator[Tree]:
    """Batches of one shape, so that each function compiles once. The last wraps round."""
    size = count(tree)
    for start in range(0, size, BATCH_SIZE):
        yield rows(tree, np.arange(start, start + BATCH_SIZE) % size)


def over_rows(function: Callable[..., Tree], *trees: Any) -> Tree:
    """Applies `function` a batch at a time, and keeps its results off the accelerator."""
    results = joined(jax.device_get(function(*batch)) for batch in batches(trees))
    return rows(results, slice(count(trees)))


# Maps wait in bfloat16, which halves the memory of a fit.
shrunk = functools.partial(jax.tree.map, lambda x: x.astype(jnp.bfloat16))
widened = functools.partial(jax.tree.map, lambda x: x.astype(jnp.float32))


def with_neighbours(centre: Array, around: Array) -> Array:
    """Joins each position of `centre` to the eight positions round it in `around`.

    A matmul with the result is a 3x3 convolution whose kernel may differ from image to image.
    """
    height, width = centre.shape[-3:-1]
    padded = jnp.pad(around, [(0, 0)] * (around.ndim - 3) + [(1, 1), (1, 1), (0, 0)])
    offsets = [(i, j) for i in range(3) for j in range(3) if (i, j) != (1, 1)]
    shifted = [padded[..., i : i + height, j : j + width, :] for i, j in offsets]
    return jnp.concatenate([centre, *shifted], axis=-1)
