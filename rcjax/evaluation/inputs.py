"""Makes a model's input for an image under a change.

A change acts on the saved photo if it can. RC-CNN's warps act on the model's input instead, in the
compiled step, where every row of a batch may have its own.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from rcjax.changes.change import Change
from rcjax.changes.names import check_photo_change, parse_changes
from rcjax.changes.turns import is_turn, turn_and_rest
from rcjax.changes.warps import TEST_DISTORTIONS, UniformWarp
from rcjax.core.geometry import Affine, warp
from rcjax.core.motion import Motion
from rcjax.core.trees import stacked
from rcjax.data.images import Picture, in_colour
from rcjax.data.preprocessing import Preprocessing
from rcjax.evaluation.eval_set import EvalSet
from rcjax.evaluation.pairs import is_paired

PAPER_CHANGES = parse_changes("none,R,T,S,RTS,quarter-turns,half,third")
CLEAN = TEST_DISTORTIONS["none"]


def named_changes(names: str | Iterable[str]) -> dict[str, Change]:
    """Parses names, and puts "none" first. A name for one change stays as it was spelled."""
    changes: dict[str, Change] = {"none": CLEAN}
    for name in [names] if isinstance(names, str) else names:
        parsed = parse_changes(name)
        changes |= {name: parsed.popitem()[1]} if len(parsed) == 1 else parsed
    for change in changes.values():
        if not isinstance(change, UniformWarp):
            check_photo_change(change)
    return changes


def draw_key(draw: Any, index: Any) -> Array:
    """The key for one draw of one image. It is the same for every model and every run."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(0), draw), index)


class Input(NamedTuple):
    """A picture at the model's fitted size, and the `UniformWarp` that is still to be applied.

    Attributes:
      photo_size: that of the changed photo, before it was fitted.
      motion: from the clean photo to that one.
    """

    picture: Picture
    ranges: Float[np.ndarray, "3 2"]
    draw: int
    example: int
    photo_size: tuple[int, ...]
    motion: Motion


def read_inputs(
    data: EvalSet,
    index: int,
    changes: Sequence[Change],
    preprocessing: Preprocessing,
    *,
    whole: bool = False,
) -> tuple[list[Input], int]:
    """Reads one image under each change, and its label. A warp that is listed again is redrawn.

    The clean photo is decoded as `predict` decodes it, perhaps at a reduced size, unless the
    `whole` is asked for. A change to the photo is always given that.
    """
    dataset = data.dataset(preprocessing.exif)
    clean, label = (dataset if whole else dataset.for_scale(preprocessing.scale)).read(index)
    photo = functools.cache(lambda: in_colour(clean if whole else dataset.read(index)[0]))

    fitted, draws, inputs = preprocessing.fit(in_colour(clean)), collections.Counter[Change](), []
    for change in changes:
        if isinstance(change, UniformWarp):
            picture, ranges, frame = fitted, change.strength, (clean.shape[:2], np.eye(3))
        else:
            changed, motion = changed_photo(data, index, change, preprocessing, photo)
            picture, ranges = preprocessing.fit(changed), CLEAN.strength
            frame = changed.shape[:2], motion
        inputs.append(Input(picture, np.array(ranges, np.float32), draws[change], index, *frame))
        draws[change] += 1
    return inputs, label


def changed_photo(
    data: EvalSet, index: int, change: Change, fit: Preprocessing, photo: Callable[[], Picture]
) -> tuple[Picture, Motion]:
    """An image under a change that is no warp, and how that has moved it. `photo` reads it."""
    turn = change if is_turn(change) else turn_and_rest(change)[0]
    if is_paired(change):
        assert data.partners
        partners = data.partners(fit.exif)
        if not turn:
            return in_colour(partners.for_scale(fit.scale).read(index)[0]), np.eye(3)
        source, change = in_colour(partners.read(index)[0]), turn
    else:
        source = photo()
    motion = turn.motion(source, np.random.default_rng(index)) if turn else np.eye(3)
    return fit.changed(source, change, np.random.default_rng(index)), motion


def is_warp(change: Change) -> bool:
    return isinstance(change, UniformWarp) and change != CLEAN


@functools.partial(jax.jit, static_argnums=0)
def warp_inputs(preprocessing: Preprocessing, batch: Any) -> Array:
    """Warps and crops a batch of `Input`, which gives the model's pixels."""

    def affine(ranges: Any, draw: Array, index: Array) -> Affine:
        change = UniformWarp("", *map(tuple, ranges))
        return change.affine(draw_key(draw, index), preprocessing.fitted_size)

    maps = jax.vmap(affine)(batch.ranges, batch.draw, batch.example)
    if level := preprocessing.letterbox:  # What a warp uncovers is padding too.
        return warp(batch.picture - np.float32(level), maps) + level
    return warp(batch.picture, maps, shape=preprocessing.input_size)


def render(data: EvalSet, index: int, change: Change, preprocessing: Preprocessing) -> Picture:
    """The picture that a model is given under a change, in RGB."""
    inputs, _ = read_inputs(data.for_change(change), index, [change], preprocessing)
    pixels = warp_inputs(preprocessing, stacked(inputs))[0]
    return np.broadcast_to(np.rint(pixels).astype(np.uint8), (*pixels.shape[:2], 3))
