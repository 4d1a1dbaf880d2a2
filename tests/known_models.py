"""Models whose every measure is known, and pictures to measure them on."""

import dataclasses
import functools
import types

import jax.numpy as jnp
import numpy as np

from rcjax import Predictor
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.fingerprints import Identity
from rcjax.hosts.host import Output
from tests.helpers import write_pictures

PREPROCESSING = Preprocessing(24, 24, (0.0,) * 3, (1.0,) * 3)


def _by_hue(_, pixels):
    """Invariant by construction: a warp only mixes a picture's one colour with black."""
    total = pixels.sum(axis=(1, 2))
    hue = total / total.sum(axis=1, keepdims=True)
    return Output(20 * hue[:, :2], hue, {"pixels": pixels, "hue": hue})


def _by_side(_, pixels):
    """Says which half is the brighter, so a half turn changes every answer."""
    halves = jnp.stack([half.mean(axis=(1, 2, 3)) for half in jnp.split(pixels, 2, axis=1)], axis=1)
    return Output(halves, halves, {"slope": jnp.diff(pixels, axis=1, prepend=0)})


@functools.cache  # A predictor keeps what it has compiled.
def invariant(classes=("up", "down")):
    return Predictor(classes, PREPROCESSING, _by_hue, {})


@functools.cache
def brittle(classes=("up", "down")):
    return Predictor(classes, PREPROCESSING, _by_side, {})


@functools.cache
def repaired(model, *changes, effort="normal"):
    """The same answers, passed off as a repair of a host that is called "mine"."""
    return dataclasses.replace(
        model,
        apply=lambda variables, pixels, _: model.apply(variables, pixels),
        changes=("none", *changes),
        identity=Identity(("same",), ""),
        report={"effort": effort, "photo_digests": []},
        host=types.SimpleNamespace(name="mine", is_traceable=True),
        has_lenses=True,
    )


def write_lit(folder, count=50, classes=("up", "down")):
    """Red pictures lit from above, and green ones lit from below. Each has a hue of its own."""
    light = np.linspace(1, 0.3, 24)[:, None, None] * np.ones((1, 24, 1))
    colours = np.stack([np.linspace(160, 255, count), np.linspace(100, 4, count), [50] * count], 1)
    up = np.rint(light[None] * colours[:, None, None]).astype(np.uint8)
    write_pictures(folder / classes[0], up)
    write_pictures(folder / classes[1], up[:, ::-1, :, [1, 0, 2]])
    return folder
