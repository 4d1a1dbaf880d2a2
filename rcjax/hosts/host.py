"""A trained network, with all that it takes to use it."""

import dataclasses
import hashlib
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.predictor import Predictor, network_apply, run_network
from rcjax.models.finite import check_weights
from rcjax.models.network import Network, layer_names


@dataclasses.dataclass(frozen=True, eq=False)
class Host:
    """Unlike a `Predictor`, a host can be run from one named feature to another."""

    network: Network
    variables: Any
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    name: str | None = None  # What opens it again: a hub name, or an absolute path.

    def __post_init__(self) -> None:
        check_weights(self.variables)

    def predictor(self) -> Predictor:
        apply = network_apply(self.network, self.preprocessing)
        parts = self.classes, self.preprocessing, apply, self.variables
        return Predictor(*parts, self.fingerprint(), host=self)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each layer's output for one image, in the order in which they run."""
        shapes: dict[str, tuple[int, ...]] = {}

        def trace(variables: Any) -> None:
            _, features = run_network(self.network, variables, self.preprocessing.blank_input())
            shapes.update({name: x.shape[1:] for name, x in features.items()})

        jax.eval_shape(trace, self.variables)
        return {name: shapes[name] for name in layer_names(shapes)}

    def fingerprint(self) -> str:
        """A SHA-256 of the weights, statistics and input scale, wherever they were stored.

        Stored lenses hold it, so it must come out the same in every release.
        """
        preprocessing = self.preprocessing
        scale = [preprocessing.crop, *preprocessing.mean, *preprocessing.std]
        digest = hashlib.sha256(np.array(scale, "<f4").tobytes())
        for name, array in sorted(flatten_dict(self.variables, sep="/").items()):
            digest.update(name.encode() + np.asarray(array, "<f4").tobytes())
        return digest.hexdigest()
