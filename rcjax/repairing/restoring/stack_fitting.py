"""Fits one stack: each lens on what the earlier ones give, as deep as held-out photos choose."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rcjax.changes.change import Change
from rcjax.changes.names import has_family
from rcjax.core.errors import RcjaxError
from rcjax.core.progress import part
from rcjax.core.trees import rows
from rcjax.hosts.host import Tap
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.hosts.tasks import Answers
from rcjax.repairing.examples import Examples, Variant
from rcjax.repairing.parts import Bound, storable
from rcjax.repairing.restoring import lens_training
from rcjax.repairing.restoring.least_squares import Regression, solve_map_lens
from rcjax.repairing.restoring.passes import Passes
from rcjax.repairing.restoring.poses import best_pose, posed
from rcjax.repairing.restoring.restorer import RestoredHost, Stack
from rcjax.repairing.restoring.targets import Targets, last_tokens, solved_taps
from rcjax.repairing.scores import Score
from rcjax.repairing.workspace import Workspace

_CLEAN_PHOTOS = 32  # That go through a stack, to show what a false alarm costs.
_POSE_PHOTOS, _PENALTY_PHOTOS = 32, 48
_WORTH_FITTING, _WORTH_KEEPING = 0.01, 0.9  # A distance, and the share of it that may be left.
_WORTHWHILE = 0.98  # A deeper stack must bring the distance down to this share.

# The lenses at the taps so far, and the values of the photos that are scored, at a tap after those.
_Depth = tuple[dict[Tap, Bound], Tap | None, np.ndarray]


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

    @property
    def helps(self) -> bool:
        return self.after.distance < _WORTH_KEEPING * self.before.distance


@dataclasses.dataclass(frozen=True)
class StackFitter:
    """Holds what all the stacks of a repair share."""

    work: Workspace
    passes: Passes
    targets: Targets

    def fit_change(
        self,
        examples: Examples,
        title: str,
        name: str,
        band: Change,
        share: float = 1,
        near: Stack | None = None,
    ) -> ScoredStack | None:
        """None if no stack is needed.

        It gets a `share` of the usual steps. Its pixel lens starts from that of the
        stack for a `near` strength, if there is one.
        """
        held_out, clean = self.targets.held_out, self.targets.pixels
        photos = [x for x in self.targets.photos if x in examples.able_to_show(band)]
        with part(0.1):
            changed = examples.pixels(photos, Variant(band))
        with part(0.1):
            before = self.targets.score(self.passes, None, changed[:held_out])
        if before.distance < _WORTH_FITTING and before.agreement >= 0.97:  # Scores may be flat.
            return None

        pose = 0 if has_family(name) else best_pose(changed[:_POSE_PHOTOS], clean[:_POSE_PHOTOS])
        if pose and isinstance(self.passes.host.task, SpatialTask):
            raise RcjaxError(
                f"The change {name} turns or mirrors the photos, and rcjax can't move boxes or "
                "masks back through that. Leave that out of it, and name any turn as quarter-turns."
            )
        changed, training = posed(changed, pose), slice(held_out, len(changed))
        if near:
            start = near.pixel_lens
        else:
            pictures = changed[training], clean[training]
            start = lens_training.new_pixel_lens(self.passes.host, *pictures, examples.seed)
        return self.fit(title, Stack(name, start, pose=pose), changed, before, share)

    def answers(self, stack: Stack | None, pixels: np.ndarray) -> Answers:
        """The host's, through a stack that has no pose, or through none."""
        mask, after = self.passes.mask(pixels), None
        values = self.passes.through(stack.pixel_lens, pixels, mask) if stack else pixels
        taps = {tap.name: tap for tap in self.passes.host.taps}
        for name, lens in zip(stack.taps, stack.lenses, strict=True) if stack else ():
            values = self.passes.through(lens, self.passes.onward(after, taps[name], values), mask)
            after = taps[name]
        return self.passes.answers(after, values)

    def fit(
        self, title: str, stack: Stack, changed: np.ndarray, before: Score, share: float = 1
    ) -> ScoredStack:
        """Trains the pixel lens that `stack` starts with, and adds lenses at the host's taps.

        `changed` has the pixels of the targets' first photos, in the stack's pose.
        """
        training = slice(self.targets.held_out, len(changed))
        pictures = changed[training], self.targets.pixels[training]
        with part(0.2 if last_tokens(self.passes.host) else 0.45):
            pixel_lens = lens_training.train_pixel_lens(
                self.work,
                f"{title}, pixels",
                stack.pixel_lens,
                pictures,
                self.passes.mask(pictures[1]),
                share=share,
            )
        clean = posed(self.targets.pixels[: min(self.targets.held_out, _CLEAN_PHOTOS)], stack.pose)
        pixels = np.concatenate([changed, clean])
        mask = self.passes.mask(pixels)
        with part(0.1, f"{title}, layers"):
            pixels = self.passes.through(pixel_lens, pixels, mask)

        def scored(lenses: dict[Tap, Bound], at: Tap | None, values: np.ndarray) -> ScoredStack:
            taps = tuple(tap.name for tap in lenses)
            deeper = stack.replace(pixel_lens=pixel_lens, taps=taps, lenses=(*lenses.values(),))
            halves = np.split(values, [self.targets.held_out])
            return ScoredStack(
                deeper, before, *(self.targets.score(self.passes, at, x) for x in halves)
            )

        if last_tokens(self.passes.host):
            depths = self._token_lenses(title, pixels, training)
        else:
            depths = self._map_lenses(pixels, mask, training)
        del pixels  # The generator lets go of them at the first tap.
        best = scored(*next(depths))
        for depth in depths:
            if (deeper := scored(*depth)).after.distance < _WORTHWHILE * best.after.distance:
                best = deeper
        return best

    def _map_lenses(
        self, values: np.ndarray, mask: np.ndarray | None, training: slice
    ) -> Iterator[_Depth]:
        """Each depth is scored from the next tap, as the way there is needed for the next lens."""
        lenses, after, taps = dict[Tap, Bound](), None, solved_taps(self.passes.host)
        for tap in taps:
            share, rectified = (
                1 / (len(taps) - len(lenses) + 0.5),
                tap.name in self.targets.rectified,
            )
            with part(share):
                values, after = self.passes.onward(after, tap, values), tap
            plain = np.delete(values, training, axis=0)
            yield lenses, tap, np.maximum(plain, 0) if rectified else plain
            targets = self.targets.positions[tap.name], self.targets.values[tap.name]
            checked = slice(min(self.targets.held_out, _PENALTY_PHOTOS))
            parts = (rows(Regression(values, *targets), x) for x in (training, checked))
            with part(share / 2):
                lenses[tap] = solve_map_lens(*parts, rectified=rectified)
                values = self.passes.through(lenses[tap], values, mask)
        yield lenses, after, np.delete(values, training, axis=0)

    def _token_lenses(self, title: str, values: np.ndarray, training: slice) -> Iterator[_Depth]:
        """They are trained together, so a stack gets all of them or none."""
        yield {}, None, np.delete(values, training, axis=0)
        try:
            host = self.passes.host.in_jax()
        except RcjaxError:  # They need gradients.
            return
        (wanted,) = self.targets.values.values()
        examples = values[training], wanted[training]
        with part(0.85):
            lenses = lens_training.train_token_lenses(
                self.work, f"{title}, tokens", RestoredHost(host, host.variables), examples
            )
        values, after = np.delete(values, training, axis=0), None
        for tap, lens in lenses.items():
            values, after = self.passes.through(lens, self.passes.onward(after, tap, values)), tap
        yield lenses, after, values
