"""A trained network, with all that it takes to use it."""

import dataclasses
import hashlib
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from rcjax.data.preprocessing import Preprocessing
from rcjax.models.network import Network
from rcjax.predictor import Predictor, network_apply


@dataclasses.dataclass(frozen=True, eq=False)
class Host:
    """Unlike a `Predictor`, a host can be run from one named feature to another."""

    network: Network
    variables: Any
    preprocessing: Preprocessing
    classes: tuple[str, ...]

    def predictor(self) -> Predictor:
        apply = network_apply(self.network, self.preprocessing)
        return Predictor(self.classes, self.preprocessing, apply, self.variables)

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
