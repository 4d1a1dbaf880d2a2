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
from rcjax.changes.turns import turn_and_rest
from rcjax.changes.warps import TEST_DISTORTIONS, UniformWarp
from rcjax.core.errors import choose
from rcjax.core.geometry import Affine, warp
from rcjax.core.sizes import Size
from rcjax.core.trees import stacked
from rcjax.data.images import Picture, in_colour
from rcjax.data.preprocessing import Preprocessing
from rcjax.evaluation.examples import Examples
from rcjax.evaluation.pairs import is_paired

DISTORTIONS = {**TEST_DISTORTIONS, **parse_changes("quarter-turns,half,third")}


def named(names: Iterable[str]) -> dict[str, Change]:
    """Takes the keys of `DISTORTIONS`, and what `repair` takes. The first is always "none"."""

    def find(name: str) -> Change:
        if has_family(name):
            return next(iter(parse_changes(name).values()))
        return choose(DISTORTIONS, name, "distortion")

    return {name: find(name) for name in ("none", *([names] if isinstance(names, str) else names))}


def is_own(change: Change) -> bool:
    """Whether it has a function of the user's, whatever that is called."""
    return change.is_own


def draw(ranges: Any, repeat: Array, example: Array, side: int) -> Affine:
    """A uniform warp that depends on nothing about the run, so all models meet the same images."""
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(0), repeat), example)
    return UniformWarp("", *map(tuple, ranges)).affine(key, Size.of(side))


class Unwarped(NamedTuple):
    """A model's square, and which draw of which uniform warp it awaits."""

    square: np.ndarray
    ranges: Float[np.ndarray, "3 2"]
    repeat: int
    example: int


def unwarped(
    examples: Examples,
    index: int,
    changes: Sequence[Change],
    preprocessing: Preprocessing,
    first_draw: int = 0,
) -> tuple[list[Unwarped], int]:
    """One example under each change, and its label. A warp that is listed again is drawn again.

    The clean photo is decoded as `predict` decodes it, perhaps at a reduced size. A change that
    can act on the photo gets the whole of it.
    """
    dataset = examples.dataset(preprocessing.exif)
    clean, label = dataset.for_scale(preprocessing.scale).read(index)
    photo = functools.cache(lambda: in_colour(dataset.read(index)[0]))

    def changed(change: Change) -> Picture:
        rng, side = np.random.default_rng(index), preprocessing.scaled_side
        if not is_paired(change):
            return change.on_photo(photo(), rng, side)
        assert examples.after
        after, (turn, _) = examples.after(preprocessing.exif), turn_and_rest(change)
        if turn:
            return turn.on_photo(in_colour(after.read(index)[0]), rng, side)
        return in_colour(after.for_scale(preprocessing.scale).read(index)[0])

    unchanged, drawn, rows = preprocessing.fit(in_colour(clean)), collections.Counter[Change](), []
    for change in changes:
        square, of_square = unchanged, change
        if is_paired(change) or change.acts_on_photo:
            square = preprocessing.fit(changed(change))
            of_square = DISTORTIONS["none"]
        ranges = np.array(of_square.strength, np.float32)
        rows.append(Unwarped(square, ranges, first_draw + drawn[change], index))
        drawn[change] += 1
    return rows, label


def warped(preprocessing: Preprocessing, batch: Any) -> Array:
    """The model's input for a batch of `Unwarped`, in which every row may have its own warp."""
    maps = jax.vmap(functools.partial(draw, side=preprocessing.size))(*batch[1:])
    return warp(batch.square, maps, shape=(preprocessing.crop, preprocessing.crop))


def render(examples: Examples, index: int, change: Change, preprocessing: Preprocessing) -> Picture:
    """The picture that a model is given under a change, in RGB."""
    rows, _ = unwarped(examples.under(change), index, [change], preprocessing)
    pixels = _warped(preprocessing, stacked(rows))[0]
    return np.broadcast_to(np.rint(pixels).astype(np.uint8), (*pixels.shape[:2], 3))


_warped = jax.jit(warped, static_argnums=0)
