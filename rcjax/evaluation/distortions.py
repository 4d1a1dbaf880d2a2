"""The changes that an audit makes to an image, and the pixels that result."""

import collections
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from rcjax.changes.change import Change
from rcjax.changes.names import has_family, parse_changes
from rcjax.changes.shrinking import SCALES
from rcjax.changes.warps import TEST_DISTORTIONS, uniform_warp
from rcjax.core.errors import choose
from rcjax.core.geometry import Affine, warp
from rcjax.core.trees import stacked
from rcjax.data.dataset import Dataset
from rcjax.data.images import Picture, in_colour
from rcjax.data.preprocessing import Preprocessing

DISTORTIONS = {**TEST_DISTORTIONS, **parse_changes("quarter-turns"), **SCALES}


def named(names: Iterable[str]) -> dict[str, Change]:
    """Takes the keys of `DISTORTIONS`, and what `repair` takes. The first is always "none"."""

    def find(name: str) -> Change:
        if has_family(name):
            return next(iter(parse_changes(name).values()))
        return choose(DISTORTIONS, name, "distortion")

    return {name: find(name) for name in ("none", *([names] if isinstance(names, str) else names))}


def draw(ranges: Any, repeat: Array, example: Array, side: int) -> Affine:
    """A uniform warp that depends on nothing about the run, so all models meet the same images."""
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(0), repeat), example)
    return uniform_warp("", *map(tuple, ranges)).sample(key, side)


class Unwarped(NamedTuple):
    """A model's square, and which draw of which uniform warp it awaits."""

    square: np.ndarray
    ranges: Float[np.ndarray, "3 2"]
    repeat: int
    example: int


def unwarped(
    dataset: Dataset,
    index: int,
    changes: Sequence[Change],
    preprocessing: Preprocessing,
    first_draw: int = 0,
) -> tuple[list[Unwarped], int]:
    """One example under each change, and its label. A warp that is listed again is drawn again.

    The clean photo is decoded as `predict` decodes it, perhaps at a reduced size. A change that
    can act on the photo gets the whole of it.
    """
    clean, label = dataset.for_scale(preprocessing.scale).read(index)
    photo = functools.cache(lambda: in_colour(dataset.read(index)[0]))
    unchanged, drawn, rows = preprocessing.fit(in_colour(clean)), collections.Counter[Change](), []
    for change in changes:
        square, of_square = unchanged, change
        if change.acts_on_photo:
            rng = np.random.default_rng(index)
            square = preprocessing.fit(change.on_photo(photo(), rng, preprocessing.scaled_side))
            of_square = DISTORTIONS["none"]
        ranges = np.array(of_square.strength, np.float32)
        rows.append(Unwarped(square, ranges, first_draw + drawn[change], index))
        drawn[change] += 1
    return rows, label


def warped(preprocessing: Preprocessing, batch: Any) -> Array:
    """The model's input for a batch of `Unwarped`, in which every row may have its own warp."""
    maps = jax.vmap(functools.partial(draw, side=preprocessing.size))(*batch[1:])
    return warp(batch.square, maps, shape=(preprocessing.crop, preprocessing.crop))


def render(dataset: Dataset, index: int, change: Change, preprocessing: Preprocessing) -> Picture:
    """The picture that a model is given under a change, in RGB."""
    rows, _ = unwarped(dataset, index, [change], preprocessing)
    pixels = _warped(preprocessing, stacked(rows))[0]
    return np.broadcast_to(np.rint(pixels).astype(np.uint8), (*pixels.shape[:2], 3))


_warped = jax.jit(warped, static_argnums=0)
