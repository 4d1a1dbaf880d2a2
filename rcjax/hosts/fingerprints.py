"""Digests that tell one model from another. They are stored, so no release may change them."""

import dataclasses
import hashlib
import itertools
import json
from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict

from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.host import Architecture, Host
from rcjax.hosts.task import Task

_STEP, _NOISE = 0.005, 0.002  # As shares of an output's size. Hardware moves it by the second.


class Identity(NamedTuple):
    """What a network is, apart from how pictures are resized for it and how its output is read.

    Attributes:
      networks: digests of its weights, its architecture and the scale of its input. The first is
        its own, and any others are what it could have on another machine.
      weights: a digest of only the weights and the scale. Repairs and galleries from release 0.1
        have it as their fingerprint.
      is_reimported: whether those repairs and galleries were made with other preprocessing.
    """

    networks: tuple[str, ...]
    weights: str
    is_reimported: bool = False

    def fingerprints(self, steps: Preprocessing, task: Task) -> list[str]:
        """Returns the model's fingerprint, and then others by which a stored file may know it."""
        # `size` is one number for a square, as it must stay in a digest.
        sizes = steps.size, steps.scaled_side
        resizing: Any = *sizes, steps.squash, steps.interpolation, steps.round_margin
        if steps.letterbox is not None:
            resizing += steps.letterbox, steps.pads_evenly
        meaning = task.name, *dataclasses.astuple(task)
        own = [digest_of(network, resizing, steps.exif, *meaning) for network in self.networks]
        return own if self.is_reimported else [*own, self.weights]


def identity_of(host: Host, variables: Any = None) -> Identity:
    """Digests a host. A model that changes the host's features gives its own `variables`."""
    steps, source = host.preprocessing, host.source_digest
    weights = weights_digest(steps, variables or ({source: ()} if source else host.variables))
    networks = tuple(digest_of(weights, steps.bgr, x) for x in _roundings(host.architecture))
    if host.exported_from:
        networks = (host.exported_from,)
    return Identity(networks, weights, host.is_reimported)


def fingerprints_of(host: Host) -> list[str]:
    return identity_of(host).fingerprints(host.preprocessing, host.task)


def weights_digest(preprocessing: Preprocessing, variables: Any) -> str:
    """Hashes the weights, statistics and input scale, wherever they were stored."""
    scale = [*np.ravel(preprocessing.crop), *preprocessing.mean, *preprocessing.std]
    digest = hashlib.sha256(np.array(scale, "<f4").tobytes())
    for name, array in sorted(flatten_dict(variables, sep="/").items()):
        digest.update(name.encode() + np.asarray(array, "<f4").tobytes())
    return digest.hexdigest()


def digest_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def output_signature(outputs: np.ndarray) -> Architecture:
    """Identifies some code by a few numbers, from its outputs on the probe pictures.

    They are the size and the direction of the first output, and of how the others differ from it.
    """
    rng, numbers = np.random.RandomState(0), []
    outputs = np.nan_to_num(outputs.astype(float), posinf=0, neginf=0)
    for part in (outputs[0], (outputs[1:] - outputs[0]).ravel()):
        size = np.linalg.norm(part) + 1e-12
        numbers += [np.log(size), *(rng.standard_normal((2, len(part))) @ part / size)]
    return tuple(map(float, numbers))


def _roundings(architecture: Architecture) -> list[Any]:
    """Lists the roundings of a signature. A number near the middle of a step may go either way."""
    if isinstance(architecture, str):
        return [architecture]
    roundings = (
        dict.fromkeys(round((number + noise) / _STEP) for noise in (0, -_NOISE, _NOISE))
        for number in architecture
    )
    return list(itertools.product(*roundings))
