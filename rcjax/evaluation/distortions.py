"""The changes that an audit makes to an image, and the pixels that result."""

import collections
import functools
from collections.abc import Iterable, Iterator, Sequence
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
from rcjax.data.images import Picture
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
    photo: Picture, index: int, changes: Sequence[Change], preprocessing: Preprocessing
) -> Iterator[Unwarped]:
    """Each change acts on the photo if it can. A warp that is listed again is drawn again."""
    photo = photo.repeat(3, axis=-1) if photo.shape[-1] == 1 else photo
    unchanged, drawn = preprocessing.fit(photo), collections.Counter[Change]()
    for change in changes:
        square, of_square = unchanged, change
        if change.acts_on_photo:
            rng = np.random.default_rng(index)
            square = preprocessing.fit(change.on_photo(photo, rng, preprocessing.scaled_side))
            of_square = DISTORTIONS["none"]
        yield Unwarped(square, np.array(of_square.strength, np.float32), drawn[change], index)
        drawn[change] += 1


def warped(preprocessing: Preprocessing, batch: Any) -> Array:
    """The model's input for a batch of `Unwarped`, in which every row may have its own warp."""
    maps = jax.vmap(functools.partial(draw, side=preprocessing.size))(*batch[1:])
    return warp(batch.square, maps, shape=(preprocessing.crop, preprocessing.crop))


def render(photo: Picture, index: int, name: str, preprocessing: Preprocessing) -> Picture:
    """The picture that a model is given under a named distortion, in RGB."""
    batch = stacked(unwarped(photo, index, [named(name)[name]], preprocessing))
    pixels = _warped(preprocessing, batch)[0]
    return np.broadcast_to(np.rint(pixels).astype(np.uint8), (*pixels.shape[:2], 3))


_warped = jax.jit(warped, static_argnums=0)
