"""What the host makes of the clean photos, which every stack is fitted to give back."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.core.progress import progress_bar
from rcjax.core.trees import stacked
from rcjax.data.batching import in_batches
from rcjax.data.streaming import SkippedImages, readable
from rcjax.hosts.host import Host, Tap, layer_shapes, output_of
from rcjax.hosts.tasks import Answers
from rcjax.models.finite import check_outputs
from rcjax.models.network import Features
from rcjax.repairing.photos import Photos, View
from rcjax.repairing.stacks.map_lens import input_count
from rcjax.repairing.stacks.passes import Passes, compact, run_from

_PHOTOS, _FEWEST_PHOTOS = 256, 30  # That lenses are fitted on. Each position is an example.
_MAX_VALUES = 2**27  # In those photos' largest maps.
_POSITIONS = 196  # Per photo. Neighbouring positions say much the same, and the sums are the cost.
_MAX_TAPS, _EXAMPLES_PER_WEIGHT = 8, 8


class Reference(NamedTuple):
    """Each array has a row for each of the photos in `indices`, with those held out first.

    Attributes:
      indices: of the photos that could be read.
      pixels: the host's input.
      answers: its output.
      positions: for each map that may get a lens, some places in it, which differ by photo.
      targets: the values there; or, for a transformer, all of its last tokens.
      lowest: the least value that each of those taps passes on.
    """

    indices: np.ndarray
    pixels: np.ndarray
    answers: Answers
    positions: Features
    targets: Features
    lowest: Features


def lensed_taps(host: Host) -> dict[Tap, tuple[int, ...]]:
    """The taps that may get a lens, with their shapes: at most eight, spread evenly.

    In a transformer they are those of the first two thirds. A map that is small and wide has too
    few positions for the weights that it would need.
    """
    every = layer_shapes(host) if host.taps else {}
    shapes = {tap: every[tap.name] for tap in host.taps}
    if tokens := [tap for tap in shapes if tap.grid]:
        taps = tokens[: math.ceil(2 * (len(tokens) - 1) / 3) or 1]
    else:
        taps = [
            tap
            for tap, shape in shapes.items()
            if _PHOTOS * shape[0] * shape[1] >= _EXAMPLES_PER_WEIGHT * input_count(shape)
        ]
    places = np.linspace(0, len(taps) - 1, min(len(taps), _MAX_TAPS)).round().astype(int)
    return {taps[place]: shapes[taps[place]] for place in places}


def last_tokens(host: Host) -> Tap | None:
    return next((tap for tap in reversed(host.taps) if tap.grid), None)


def look_at_clean(passes: Passes, photos: Photos, skipped: SkippedImages) -> Reference:
    host, fit = passes.host, photos.preprocessing
    shapes, tokens = lensed_taps(host), last_tokens(host)
    maps = {} if tokens else shapes
    largest = max([fit.crop**2 * fit.channels, *map(math.prod, maps.values())])
    wanted = np.clip(_MAX_VALUES // largest, _FEWEST_PHOTOS, _PHOTOS)
    indices = range(len(photos))[: photos.held_out + wanted]

    def read(index: int) -> tuple[np.ndarray, Features]:
        rng = np.random.default_rng([photos.seed, index, 4])
        positions: Any = {
            t.name: rng.permutation(x[0] * x[1])[:_POSITIONS] for t, x in maps.items()
        }
        return cropped(photos, index, View("none")), positions

    def look(variables: Any, batch: tuple[Array, Features], _: Array) -> tuple[Any, ...]:
        features, targets, lowest = run_from(host, variables, None, batch[0], None), {}, {}
        for tap in maps:
            flat = jax.lax.collapse(tap.read(features), 1, 3)
            targets[tap.name] = jnp.take_along_axis(flat, batch[1][tap.name][..., None], axis=1)
            lowest[tap.name] = features[tap.name].min(axis=(1, 2, 3))
        if tokens:
            targets[tokens.name] = tokens.read(features)
        answers = Answers(*output_of(host, features)[:2])
        return batch[0], answers, batch[1], jax.tree.map(compact, targets), lowest

    run = jax.jit(look) if host.is_traceable else look
    seen = in_batches(run, [passes.variables], readable(indices, read, skipped), passes.size)
    found = [(i, *row) for i, row in progress_bar(seen, "Looking", len(indices), unit="image")]
    photos.check_split([row[0] for row in found], skipped)
    reference = Reference(*stacked(found))
    check_outputs(reference.answers, passes.variables)
    return reference


def cropped(photos: Photos, index: int, view: View) -> np.ndarray:
    """The host's input, as bytes."""
    square: Any = photos.read(index, [view])[0]
    return np.asarray(photos.preprocessing.centre_crop(square[None])[0], np.uint8)
