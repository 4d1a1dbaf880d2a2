"""Where lenses go in a host, and what it has there for the clean photos."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.core.progress import progress_bar
from rcjax.core.trees import rows, take_rows
from rcjax.data.batching import in_batches
from rcjax.hosts.host import Host, Tap, output_of
from rcjax.hosts.tasks import Answers
from rcjax.models.finite import check_outputs
from rcjax.repairing.examples import Examples, Variant
from rcjax.repairing.restoring.least_squares import input_count
from rcjax.repairing.restoring.map_layers import nearest
from rcjax.repairing.restoring.passes import Passes, compact
from rcjax.repairing.scores import Score, score

_PHOTOS, _FEWEST_PHOTOS = 256, 30  # That lenses are fitted on. Each position is an example.
_SCORED_PHOTOS = 64  # Stacks are chosen by a smooth distance, which needs few.
SMALL_INPUT, SMALL_HOST = 96**2, 5_000_000  # Pixels and weights. Twice the photos then cost little.
_MAX_VALUES = 2**27  # In those photos' largest maps.
_POSITIONS = 196  # Per photo. Neighbouring positions say much the same, and the sums are the cost.
_MAX_TAPS, _EXAMPLES_PER_WEIGHT = 8, 8


class Targets(NamedTuple):
    """What every stack is fitted to give back. Each array has a row for each of the `photos`.

    Attributes:
      photos: their places among the examples.
      held_out: so many come first, and only score the stacks.
      pixels, answers: the host's input and output.
      positions: for each map that may get a lens, some places in it, which differ by photo.
      values: those at these places; or, for a transformer, all of its last tokens.
      rectified: the names of the maps that the host passes through a ReLU.
    """

    photos: list[int]
    held_out: int
    pixels: np.ndarray
    answers: Answers
    positions: dict[str, np.ndarray]
    values: dict[str, np.ndarray]
    rectified: set[str]

    def score(self, passes: Passes, after: Tap | None, values: np.ndarray) -> Score:
        """How near the host's answers come to the first rows' own, from `values` at a tap."""
        clean = rows(self.answers, slice(len(values)))
        return score(passes.host.task, clean, passes.answers(after, values))


def lensed_taps(host: Host) -> dict[Tap, tuple[int, ...]]:
    """The taps that may get a lens, with their shapes: at most eight, spread evenly.

    In a transformer they are those of the first two thirds. A map that is small and wide has too
    few positions for the weights that it would need. A very fine one would cost more than all the
    others together.
    """
    every = host.layer_shapes if host.taps else {}
    shapes = {tap: every[tap.name] for tap in host.taps}
    if tokens := [tap for tap in shapes if tap.grid]:
        taps = tokens[: math.ceil(2 * (len(tokens) - 1) / 3) or 1]
    else:
        most = max(64**2, host.preprocessing.input_size.area / 12)  # Between strides of 2 and 4.
        taps = [
            tap
            for tap, shape in shapes.items()
            if _EXAMPLES_PER_WEIGHT * input_count(shape) / _PHOTOS <= shape[0] * shape[1] <= most
        ]
    places = np.linspace(0, len(taps) - 1, min(len(taps), _MAX_TAPS)).round().astype(int)
    return {taps[place]: shapes[taps[place]] for place in places}


def solved_taps(host: Host) -> list[Tap]:
    """Those of the `lensed_taps` that get a map lens.

    A fine map's adds little to the lens on the pixels, and costs as much as two later ones.
    """
    shapes, most = lensed_taps(host), max(32**2, host.preprocessing.input_size.area / 48)
    coarse = [tap for tap, shape in shapes.items() if shape[0] * shape[1] <= most]
    return coarse if len(coarse) > 1 else list(shapes)


def last_tokens(host: Host) -> Tap | None:
    """The last tap of a transformer. Other hosts have none."""
    return next((tap for tap in reversed(host.taps) if tap.grid), None)


def _positions(
    rng: np.random.Generator, photos: int, size: tuple[int, ...], mask: np.ndarray | None
) -> np.ndarray:
    """Random places in each photo's map, away from its padding."""
    orders = [rng.permutation(math.prod(size)) for _ in range(photos)]
    count = min(_POSITIONS, math.prod(size))
    if mask is not None:
        inside = nearest(mask, size).reshape(photos, -1)
        orders = [x[own[x]] if own.any() else x for x, own in zip(orders, inside, strict=True)]
    return np.stack([np.resize(x, count) for x in orders])


def find_targets(passes: Passes, examples: Examples) -> Targets:
    host, fit, tokens = passes.host, examples.preprocessing, last_tokens(passes.host)
    maps = {} if tokens else lensed_taps(host)
    largest = max([fit.input_size.area * fit.channels, *map(math.prod, maps.values())])
    is_cheap = fit.input_size.area < SMALL_INPUT or host.weight_count < SMALL_HOST
    most = 2 * _PHOTOS if is_cheap else _PHOTOS
    held_out = examples.held_out[:_SCORED_PHOTOS]
    photos = [
        *held_out,
        *examples.training[: np.clip(_MAX_VALUES // largest, _FEWEST_PHOTOS, most)],
    ]
    pixels = examples.pixels(photos, Variant())

    rng = np.random.default_rng(examples.seed)
    mask = passes.mask(pixels)
    positions = {tap.name: _positions(rng, len(pixels), x[:2], mask) for tap, x in maps.items()}

    def look(variables: Any, batch: tuple[Array, dict[str, Array]], _: Array) -> tuple[Any, ...]:
        features, values, lowest = passes.run(variables, None, None, batch[0]), {}, {}
        for tap in maps:
            flat = jax.lax.collapse(tap.read(features), 1, 3)
            values[tap.name] = jnp.take_along_axis(flat, batch[1][tap.name][..., None], axis=1)
            lowest[tap.name] = features[tap.name].min(axis=(1, 2, 3))
        if tokens:
            values[tokens.name] = tokens.read(features)
        return Answers(*output_of(host, features)[:2]), jax.tree.map(compact, values), lowest

    inputs = ((row, rows((pixels, positions), row)) for row in range(len(pixels)))
    seen = in_batches(passes.model.compiled(look), [passes.model.variables], inputs, passes.batch)
    bar = progress_bar(seen, "Running the host", len(pixels))
    answers, values, lowest = take_rows((row for _, row in bar), len(pixels))
    check_outputs(answers, passes.model.variables)
    rectified = {name for name, x in lowest.items() if x.min() >= 0}
    return Targets(photos, len(held_out), pixels, answers, positions, values, rectified)
