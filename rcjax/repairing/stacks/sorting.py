"""Teaches the sorter which stack each picture needs, and how sure it must be."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rcjax.core.backends import tuning
from rcjax.core.progress import progress_bar
from rcjax.core.trees import rows, stacked
from rcjax.data.batching import in_batches
from rcjax.data.images import Picture
from rcjax.data.streaming import SkippedImages, readable
from rcjax.repairing.photos import Photos, View
from rcjax.repairing.scores import Score
from rcjax.repairing.stacks.building import Built
from rcjax.repairing.stacks.sorter import Sorter, train_sorter
from rcjax.repairing.stacks.textures import textures
from rcjax.repairing.turning.proposals import Turns

_VIEWS = 2400  # Of changed photos, in all.
_BOLDEST = -1.0  # Even a harmless stack costs time, and names a change.
_MOST_ALTERED = 0.01  # The share of clean photos' answers that one stack may alter.


class Samples(NamedTuple):
    """`kind` is each picture's place among the views that were asked for, or -1 if it is clean."""

    textures: np.ndarray
    kind: np.ndarray
    is_held_out: np.ndarray


class Sorting(NamedTuple):
    """`found` has, for each stack, the share of its own held-out pictures that get any stack."""

    sorter: Sorter
    found: list[float]


def sample(photos: Photos, views: Sequence[View], skipped: SkippedImages) -> Samples:
    """Each photo clean, and in some of the views. Where turns are expected, half are turned."""
    each, turns = math.ceil(_VIEWS / len(photos)), Turns.among(photos.changes).names

    def read(index: int) -> list[tuple[tuple[int, bool], Picture]]:
        rng, is_held_out = np.random.default_rng([photos.seed, index, 5]), index < photos.held_out
        kinds = [k for k, view in enumerate(views) if view.name in photos.changes_of(index)]
        kinds = np.roll(kinds, -each * index)[:each].tolist()
        shown = [View("none"), *(views[kind] for kind in kinds)]
        if turns:
            turned = [photos.turned(index, rng.choice(turns))[1].then for _ in shown]
            shown = [
                x._replace(then=turn) if rng.random() < 0.5 else x
                for x, turn in zip(shown, turned, strict=True)
            ]
        keys = [(kind, is_held_out) for kind in (-1, *kinds)]
        return list(zip(keys, photos.read(index, shown), strict=True))

    found = progress_bar(
        readable(range(len(photos)), read, skipped), "Sorting", len(photos), unit="photo"
    )
    look = jax.jit(lambda images, _: textures(photos.preprocessing.centre_crop(images)))
    seen = in_batches(look, [], (x for _, some in found for x in some), tuning().batch)
    return Samples(*stacked((row, *key) for key, row in seen))


def fit_sorter(samples: Samples, stacks: dict[int, tuple[Score, Built]], seed: int) -> Sorting:
    """`stacks` has, by kind, the host's own score and the stack. Other kinds need none."""
    labels = np.select([samples.kind == kind for kind in stacks], range(1, 1 + len(stacks)))
    fit, held_out = (
        rows((samples.textures, labels), samples.is_held_out == x) for x in (False, True)
    )
    sorter = train_sorter(*fit, len(stacks), seed)
    best, odds = jax.device_get(sorter.weigh(held_out[0]))
    is_clean = samples.kind[samples.is_held_out] < 0
    thresholds = [
        _threshold(*scores, np.where(best == number, odds, -np.inf)[is_clean])
        for number, scores in enumerate(stacks.values())
    ]
    is_found = odds > np.array(thresholds)[best]
    found = [is_found[held_out[1] == label] for label in range(1, 1 + len(stacks))]
    shares = [x.mean().item() if len(x) else 1.0 for x in found]
    return Sorting(sorter._replace(thresholds=jnp.float32(np.array(thresholds))), shares)


def _threshold(host: Score, built: Built, alarms: np.ndarray) -> float:
    """A stack is used when more is to be gained than lost, unless that alters too many answers.

    `alarms` has the log-odds of each clean picture that was held out.
    """
    gain, loss = host.divergence - built.changed.divergence, max(built.clean.divergence, 1e-12)
    allowed = int(_MOST_ALTERED * len(alarms) / max(1 - built.clean.agreement, _MOST_ALTERED))
    return max(
        math.log(loss / gain), *np.sort(alarms)[::-1][allowed : allowed + 1] + 1e-3, _BOLDEST
    )
