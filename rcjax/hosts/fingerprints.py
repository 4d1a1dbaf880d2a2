"""Digests that tell one model from another. They are stored, so no release may change them."""

import hashlib
import itertools
import json
from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict

from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.host import Architecture, Host
from rcjax.hosts.tasks import Task

_STEP, _NOISE = 0.005, 0.002  # As shares of an output's size. Hardware moves it by the second.


class Identity(NamedTuple):
    """What a network is, apart from how pictures are framed for it and its output is read.

    Attributes:
      networks: digests of its weights, its architecture and the scale of its input. The first is
        its own, and any others are what it could have on another machine.
      weights: a digest of only the weights and the scale. Older repairs and galleries have it as
        their fingerprint.
      is_reframed: those are known to have been made with other preprocessing.
    """

    networks: tuple[str, ...]
    weights: str
    is_reframed: bool = False

    def fingerprints(self, fit: Preprocessing, task: Task) -> list[str]:
        """Its own, and then the others by which a stored file may know it."""
        framing = fit.size, fit.scaled_side, fit.squash, fit.interpolation, fit.round_margin
        own = (digest_of(network, framing, fit.exif, task.name) for network in self.networks)
        return [*own, *[self.weights] * (not self.is_reframed)]


def identity_of(host: Host, variables: Any = None) -> Identity:
    """`variables` take the place of the host's, for a model that has changed its features."""
    fit, source = host.preprocessing, getattr(host, "identity", None)
    weights = weights_digest(fit, variables or ({source: ()} if source else host.variables))
    networks = tuple(digest_of(weights, fit.bgr, x) for x in _spellings(host.architecture))
    if exported_from := getattr(host, "exported_from", None):
        networks = (exported_from,)
    return Identity(networks, weights, getattr(host, "is_reframed", False))


def fingerprints_of(host: Host) -> list[str]:
    return identity_of(host).fingerprints(host.preprocessing, host.task)


def weights_digest(preprocessing: Preprocessing, variables: Any) -> str:
    """A SHA-256 of the weights, statistics and input scale, wherever they were stored."""
    scale = [preprocessing.crop, *preprocessing.mean, *preprocessing.std]
    digest = hashlib.sha256(np.array(scale, "<f4").tobytes())
    for name, array in sorted(flatten_dict(variables, sep="/").items()):
        digest.update(name.encode() + np.asarray(array, "<f4").tobytes())
    return digest.hexdigest()


def digest_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def behaviour(outputs: np.ndarray) -> Architecture:
    """A few numbers that stand for some code, from its outputs on the probe pictures.

    They are the size and the direction of the first output, and of how the others differ from it.
    """
    rng, numbers = np.random.RandomState(0), []
    outputs = np.nan_to_num(outputs.astype(float), posinf=0, neginf=0)
    for part in (outputs[0], (outputs[1:] - outputs[0]).ravel()):
        size = np.linalg.norm(part) + 1e-12
        numbers += [np.log(size), *(rng.standard_normal((2, len(part))) @ part / size)]
    return tuple(map(float, numbers))


def _spellings(architecture: Architecture) -> list[Any]:
    """Measured numbers are rounded, and one near the middle of a step may go either way."""
    if isinstance(architecture, str):
        return [architecture]
    roundings = (
        dict.fromkeys(round((number + noise) / _STEP) for noise in (0, -_NOISE, _NOISE))
        for number in architecture
    )
    return list(itertools.product(*roundings))
