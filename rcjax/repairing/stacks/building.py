"""Fits one stack: each lens on what the earlier ones give, as deep as held-out photos choose."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from rcjax.core.trees import rows
from rcjax.hosts.host import Host, Tap
from rcjax.repairing.scores import Score, score
from rcjax.repairing.stacks.map_lens import Examples, solve_map_lens
from rcjax.repairing.stacks.passes import Passes
from rcjax.repairing.stacks.pixel_lens import PixelLens, Size, train_pixel_lens
from rcjax.repairing.stacks.reference import Reference, last_tokens, lensed_taps
from rcjax.repairing.stacks.restoring import Stack
from rcjax.repairing.stacks.token_lens import train_token_lenses

_SPOILED = 32  # The clean photos that go through a stack, to show what a false alarm costs.
_WORTHWHILE = 0.98  # A deeper stack must bring the divergence down to this share.
_SMALL_HOST = 5_000_000  # Weights.


class Built(NamedTuple):
    """The scores of the held-out photos through the stack, changed and clean."""

    stack: Stack
    changed: Score
    clean: Score


# The lenses on taps so far, the last of those taps, and its values for the rows that are scored.
Depth = tuple[dict[str, Any], Tap | None, np.ndarray]


def build_stack(
    passes: Passes,
    clean: Reference,
    changed: np.ndarray,
    held_out: int,
    rng: np.random.Generator,
    start: PixelLens | None,
) -> Built:
    """`changed` has the pixels for each row of `clean`. The first so many rows are `held_out`."""
    fit, spoiled = slice(held_out, len(changed)), min(held_out, _SPOILED)
    pixel_lens = train_pixel_lens(changed[fit], clean.pixels[fit], _size(passes.host), rng, start)
    pixels = passes.through(pixel_lens, np.concatenate([changed, clean.pixels[:spoiled]]))
    deepen = _token_depths if last_tokens(passes.host) else _map_depths
    task = passes.host.task

    def built(taps: dict[str, Any], after: Tap | None, values: np.ndarray) -> Built:
        answers = passes.answers(after, values)
        on_changed = score(
            task, rows(clean.answers, slice(held_out)), rows(answers, slice(held_out))
        )
        on_clean = score(
            task, rows(clean.answers, slice(spoiled)), rows(answers, slice(held_out, None))
        )
        return Built(Stack(pixel_lens, dict(taps)), on_changed, on_clean)

    best = built({}, None, np.delete(pixels, fit, axis=0))
    for depth in deepen(passes, clean, pixels, fit, rng):
        if (deeper := built(*depth)).changed.divergence < _WORTHWHILE * best.changed.divergence:
            best = deeper
    return best


def _size(host: Host) -> Size:
    """A wide lens would cost a small host several times its own pass."""
    side = host.preprocessing.crop
    weights = sum(map(np.size, jax.tree.leaves(host.variables))) if host.is_traceable else math.inf
    if side < 96:
        return Size(block=2, width=32, depth=1)
    return Size(4, 32, 1) if weights < _SMALL_HOST else Size(4, 64, 2)


def _map_depths(
    passes: Passes, clean: Reference, values: np.ndarray, fit: slice, _: Any
) -> Iterator[Depth]:
    lenses, after = {}, None
    for tap in lensed_taps(passes.host):
        values, name = passes.onward(after, tap, values), tap.name
        examples: Any = Examples(values, clean.positions[name], clean.targets[name])
        parts = rows(examples, fit), rows(examples, slice(fit.start))
        lenses[name] = solve_map_lens(*parts, rectified=bool(clean.lowest[name].min() >= 0))
        values, after = passes.through(lenses[name], values), tap
        yield lenses, after, np.delete(values, fit, axis=0)


def _token_depths(
    passes: Passes, clean: Reference, values: np.ndarray, fit: slice, rng: np.random.Generator
) -> Iterator[Depth]:
    """They are trained together, so it is all of them or none."""
    last: Any = last_tokens(passes.host)
    widths = {tap: shape[-1] for tap, shape in lensed_taps(passes.host).items()}
    examples: Any = values[fit], clean.targets[last.name][fit]
    lenses, after = train_token_lenses(*passes, widths, last, examples, rng), None
    values = np.delete(values, fit, axis=0)
    for tap in widths:
        values, after = passes.through(lenses[tap.name], passes.onward(after, tap, values)), tap
    yield lenses, after, values
