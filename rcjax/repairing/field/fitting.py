"""Chooses a stack for each group of field photos: from its recipe, from its own photos, or none."""

import dataclasses
import functools
from typing import Any, Literal

import numpy as np
from scipy import stats

from rcjax.changes.change import Change
from rcjax.core.progress import part, shares
from rcjax.core.trees import rows
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.hosts.tasks import Answers
from rcjax.repairing.examples import Examples, Variant
from rcjax.repairing.field.diagnosis import MUCH_AT_STAKE, Diagnosis, Group
from rcjax.repairing.field.matching import Matcher
from rcjax.repairing.field.sureness import Sureness, sureness_of
from rcjax.repairing.restoring.gate_fitting import Case
from rcjax.repairing.restoring.restorer import Stack
from rcjax.repairing.restoring.stack_fitting import ScoredStack, StackFitter
from rcjax.repairing.restoring.veil import veil_lens
from rcjax.repairing.scores import Score, score

FIELD = "field"  # What a repaired model calls a change that has no recipe.

_MATCHED_PHOTOS, _SCORED_PHOTOS = 200, 48
_MORE_INFORMATION = 0.015  # As a share of that in the clean photos' answers.
_SURE_GAIN = 2  # Standard errors.
_SURER, _NO_LESS_SURE = 0.45, 0.57  # For `Sureness.below`.

Way = Literal["simulated", "matched", "dehazed"]


def _share_for(diagnosis: Diagnosis) -> float:
    """Each recipe's share of a named change's steps, so that all take a few minutes."""
    return 0.75 if sum(bool(group.change) for group in diagnosis.groups) == 1 else 0.5


def fit_field(
    fitter: StackFitter, examples: Examples, diagnosis: Diagnosis
) -> tuple[list[Case], list[Way | None]]:
    """The cases for the gate, and how each group is repaired.

    The host's answers on a group's own photos decide that, as no simulation can.
    """
    chooser, cases, ways = _Chooser(fitter, examples), [], []
    share = _share_for(diagnosis)
    plan = shares([group.finding != "harmless" for group in diagnosis.groups])
    for number, group in enumerate(diagnosis.groups, 1):
        pixels, title = diagnosis.pixels[group.places], f"Lenses for field {number}"
        choose = functools.partial(chooser.choose, title, group, pixels, share)
        with part(plan[number - 1], title):
            choice = group.finding != "harmless" and fitter.work.stage(f"field-{number}", choose)
        way, scored = choice or (None, None)
        cases.append(Case(scored, group.change, pixels, is_unnamed=True))
        ways.append(way)
    if len(like_clean := np.delete(diagnosis.pixels, diagnosis.grouped, axis=0)):
        cases.append(Case(None, None, like_clean))
    return cases, ways


@dataclasses.dataclass(frozen=True)
class _Chooser:
    fitter: StackFitter
    examples: Examples

    def choose(
        self, title: str, group: Group, pixels: np.ndarray, share: float
    ) -> tuple[Way, ScoredStack] | None:
        if isinstance(self.fitter.passes.host.task, SpatialTask):
            return self._finds_most(title, group, pixels, share)
        own = self.fitter.answers(None, pixels)
        best, chosen = self._sureness(own), None
        change = group.change
        if simulated := self._simulated(title, change, share):
            found = self._sureness(self.fitter.answers(simulated.stack, pixels))
            # Photos of a single class rightly lose information, and are then answered more surely.
            is_better = found.information >= best.information or found.below(best) <= _SURER
            if simulated.helps and is_better:
                best, chosen = found, simulated

        stack = self._matcher.stack(change.name if change else FIELD, pixels[:_MATCHED_PHOTOS])
        answers, clean = self.fitter.answers(stack, pixels), self.fitter.targets.answers
        found, usual = self._sureness(answers), self._sureness(rows(clean, slice(len(pixels))))
        reasons = (
            found.information > best.information + _MORE_INFORMATION * usual.information,
            # Matching away a difference of subject also adds information, but makes answers unsure.
            found.below(best) <= (0.5 if chosen else _NO_LESS_SURE),
            # Moments from a few photos spoil some answers, which a small gain wouldn't pay for.
            1 - score(self.fitter.passes.host.task, own, answers).agreement >= MUCH_AT_STAKE,
        )
        if all(reasons) and (not change or self._helps_with(change, stack)):
            return "matched", self._scored(stack)
        return chosen and ("simulated", chosen)

    def _finds_most(
        self, title: str, group: Group, pixels: np.ndarray, share: float
    ) -> tuple[Way, ScoredStack] | None:
        """The stack with which a detector or a segmenter finds most, if that is surely more.

        Moments are not tried. They make a detector surer, and less often right.
        """
        host, change = self.fitter.passes.host, group.change
        stacks: dict[Way, ScoredStack] = {}
        if (simulated := self._simulated(title, change, share)) and simulated.helps:
            stacks["simulated"] = simulated
        if any(fault.word == "haze" for fault in group.recipe.faults):
            name = change.name if change else FIELD
            stacks["dehazed"] = self._scored(Stack(name, veil_lens(host.preprocessing)))

        def margins(stack: Stack | None) -> np.ndarray:
            logits: Any = self.fitter.answers(stack, pixels).logits
            return np.asarray(host.task.margin(logits))

        own = margins(None)
        gains = {way: margins(scored.stack) - own for way, scored in stacks.items()}
        sure = [way for way, x in gains.items() if x.mean() > _SURE_GAIN * stats.sem(x)]
        best = max(sure, key=lambda way: gains[way].mean(), default=None)
        return best and (best, stacks[best])

    def _simulated(self, title: str, change: Change | None, share: float) -> ScoredStack | None:
        if not change:
            return None
        with part(0.6):
            return self.fitter.fit_change(self.examples, title, change.name, change, share)

    def _helps_with(self, change: Change, stack: Stack) -> bool:
        """On simulated photos, whose clean answers are known."""
        pixels = self.examples.pixels(range(self.fitter.targets.held_out), Variant(change))
        return self._score(stack, pixels).agreement > self._score(None, pixels).agreement

    def _scored(self, stack: Stack) -> ScoredStack:
        """Without pairs, a stack is taken to mend as much as it would spoil on clean photos."""
        on_clean = self._score(stack, self.fitter.targets.pixels[:_SCORED_PHOTOS])
        return ScoredStack(stack, on_clean, Score(1, 0), on_clean)

    def _score(self, stack: Stack | None, pixels: np.ndarray) -> Score:
        """`pixels` show the first of the clean photos."""
        clean = rows(self.fitter.targets.answers, slice(len(pixels)))
        return score(self.fitter.passes.host.task, clean, self.fitter.answers(stack, pixels))

    def _sureness(self, answers: Answers) -> Sureness:
        return sureness_of(self.fitter.passes.host.task, answers, self.fitter.targets.answers)

    @functools.cached_property
    def _matcher(self) -> Matcher:
        targets = self.fitter.targets
        return Matcher(self.fitter.passes, targets.pixels[:_MATCHED_PHOTOS], targets.rectified)
