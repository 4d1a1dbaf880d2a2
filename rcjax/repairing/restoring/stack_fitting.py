"""Fits one stack: each lens on what the earlier ones give, as deep as held-out photos choose."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rcjax.core.trees import rows
from rcjax.hosts.host import Tap
from rcjax.repairing.parts import Bound, storable
from rcjax.repairing.restoring import lens_training
from rcjax.repairing.restoring.least_squares import Regression, solve_map_lens
from rcjax.repairing.restoring.passes import Passes
from rcjax.repairing.restoring.poses import posed
from rcjax.repairing.restoring.restorer import Stack
from rcjax.repairing.restoring.targets import Targets, last_tokens, lensed_taps
from rcjax.repairing.scores import Score
from rcjax.repairing.workspace import Workspace

_CLEAN_PHOTOS = 32  # That go through a stack, to show what a false alarm costs.
_WORTHWHILE = 0.98  # A deeper stack must bring the distance down to this share.

# The lenses at the taps so far, and what the last of them gives for the photos that are scored.
_Depth = tuple[dict[Tap, Bound], np.ndarray]


@storable("scored_stack")
class ScoredStack(NamedTuple):
    """A stack, and how the held-out photos score.

    Attributes:
      before: changed, without the stack.
      after: changed, with it.
      on_clean: clean, with it.
    """

    stack: Stack
    before: Score
    after: Score
    on_clean: Score


@dataclasses.dataclass(frozen=True)
class StackFitter:
    """Holds what all the stacks of a repair share. The first `held_out` photos only score them."""

    work: Workspace
    passes: Passes
    targets: Targets
    held_out: int

    def fit(
        self, title: str, stack: Stack, changed: np.ndarray, before: Score, *, is_warm: bool
    ) -> ScoredStack:
        """Trains the pixel lens that `stack` starts with, and adds lenses at the host's taps.

        `changed` has the pixels of the targets' first photos, in the stack's pose. A pixel lens
        that `is_warm` was trained for a nearby strength, and needs half the steps.
        """
        training = slice(self.held_out, len(changed))
        pictures = changed[training], self.targets.pixels[training]
        pixel_lens = lens_training.train_pixel_lens(
            self.work, f"{title}, pixels", stack.pixel_lens, pictures, share=0.5 if is_warm else 1
        )
        clean = posed(self.targets.pixels[: min(self.held_out, _CLEAN_PHOTOS)], stack.pose)
        pixels = self.passes.through(pixel_lens, np.concatenate([changed, clean]))

        def scored(lenses: dict[Tap, Bound], values: np.ndarray) -> ScoredStack:
            taps, last = tuple(tap.name for tap in lenses), next(reversed(lenses), None)
            deeper = stack.replace(pixel_lens=pixel_lens, taps=taps, lenses=(*lenses.values(),))
            halves = np.split(values, [self.held_out])
            return ScoredStack(
                deeper, before, *(self.targets.score(self.passes, last, x) for x in halves)
            )

        best = scored({}, np.delete(pixels, training, axis=0))
        deepen = self._token_lenses if last_tokens(self.passes.host) else self._map_lenses
        for depth in deepen(title, pixels, training):
            if (deeper := scored(*depth)).after.distance < _WORTHWHILE * best.after.distance:
                best = deeper
        return best

    def _map_lenses(self, _: str, values: np.ndarray, training: slice) -> Iterator[_Depth]:
        lenses: dict[Tap, Bound] = {}
        for tap in lensed_taps(self.passes.host):
            values = self.passes.onward(next(reversed(lenses), None), tap, values)
            targets = self.targets.positions[tap.name], self.targets.values[tap.name]
            parts = (
                rows(Regression(values, *targets), x) for x in (training, slice(self.held_out))
            )
            is_rectified = bool(self.targets.lowest[tap.name].min() >= 0)
            lenses[tap] = solve_map_lens(*parts, rectified=is_rectified)
            values = self.passes.through(lenses[tap], values)
            yield lenses, np.delete(values, training, axis=0)

    def _token_lenses(self, title: str, values: np.ndarray, training: slice) -> Iterator[_Depth]:
        """They are trained together, so a stack gets all of them or none."""
        (wanted,) = self.targets.values.values()
        examples = values[training], wanted[training]
        lenses = lens_training.train_token_lenses(
            self.work, f"{title}, tokens", self.passes.model, examples
        )
        values, after = np.delete(values, training, axis=0), None
        for tap, lens in lenses.items():
            values, after = self.passes.through(lens, self.passes.onward(after, tap, values)), tap
        yield lenses, values
