"""Scores the models of an audit: first what its decision needs, and then all the rest."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rcjax.auditing.agenda import Agenda
from rcjax.auditing.verdicts import is_settled
from rcjax.changes.change import Change
from rcjax.core.progress import part, shares
from rcjax.core.trees import joined
from rcjax.evaluation import layers, sweeps
from rcjax.evaluation.eval_set import EvalSet, NothingReadableError
from rcjax.evaluation.inputs import CLEAN
from rcjax.evaluation.outcome import Outcome
from rcjax.evaluation.outcomes import outcomes_of
from rcjax.evaluation.pairs import is_paired
from rcjax.hosts.predictor import Predictor

_ROUNDS = 128, 256, 512, 1024, 2048  # The numbers of images at which the verdicts are checked.


class Budget(NamedTuple):
    """The most images for the clean score, for each change and for the `MEASURES`. None is all."""

    clean: int | None
    changed: int | None
    sample: int
    sweep_steps: sweeps.Steps
    spin_step: int


FULL = Budget(None, None, 100, sweeps.STEPS, 1)
QUICK = Budget(1000, 112, 24, sweeps.COARSE_STEPS, 6)

# The papers' figures, with about how often each runs a model for an image. Each is given a sample
# of the images, and returns keys for the model's entry in the report.
MEASURES: dict[Callable[[Predictor, EvalSet, Budget], dict[str, Any]], int] = {
    (lambda model, sample, _: sweeps.worst_case(model, sample)): 11,
    (lambda model, sample, budget: sweeps.sweep(model, sample, budget.sweep_steps)): 40,
    (lambda model, sample, _: layers.consistency(model, sample)): 2,
    (lambda model, sample, budget: sweeps.spin(model, sample, budget.spin_step)): 4,
}


class Scorer:
    """Gathers every model's outcomes on more and more images. All meet the same images."""

    def __init__(
        self, models: Mapping[str, Predictor], data: EvalSet, agenda: Agenda, budget: Budget
    ) -> None:
        self.models, self.data, self.agenda, self.budget = models, data, agenda, budget
        self.measures: dict[str, dict[str, Any]] = {name: {} for name in models}
        self._parts = collections.defaultdict[tuple[str, Change], list[Outcome]](list)
        self._done = collections.Counter[Change]()  # The number of images.
        steps = [step for x in agenda.ranges.values() for step in x.steps().values()]
        changes = dict.fromkeys([*agenda.changes.values(), *steps, *agenda.corruptions])
        self._paired = [x for x in changes if is_paired(x)]
        self._simulated = [x for x in changes if not is_paired(x) and x != CLEAN]
        self._required = [x for x in self._simulated if x not in agenda.optional]
        changed = data.sample(budget.changed)
        self._most = {  # The number of images that each change may get.
            **dict.fromkeys(agenda.optional, len(changed.sample(_ROUNDS[-1]))),
            **dict.fromkeys(self._required, len(changed)),
            **dict.fromkeys(self._paired, len((data.pairs or data).sample(budget.changed))),
            CLEAN: len(data.sample(budget.clean)),
        }

    def outcome(self, model: str, change: Change) -> Outcome:
        if len(parts := self._parts[model, change]) > 1:  # One that is kept keeps its scores.
            parts[:] = [joined(parts)]
        return parts[0]

    def score_until_settled(self) -> None:
        """Scores each change until its verdict is sure for every model."""
        unsettled = [x for x in self._simulated if x not in self.agenda.corruptions]
        data = self.data.sample(self.budget.changed)
        for count in _ROUNDS:
            if unsettled:
                self._extend([CLEAN, *unsettled], data.sample(count))
            settled = [change for change in unsettled if self._is_settled(change)]
            unsettled = [change for change in unsettled if change not in settled]
            self._most |= {x: self._done[x] for x in settled if x in self.agenda.optional}
        self._extend([CLEAN], self.data.sample(self.budget.clean).sample(_ROUNDS[-1]))
        if self.data.pairs:
            self._extend(self._paired, self.data.pairs.sample(self.budget.changed))

    @property
    def has_more_to_do(self) -> bool:
        return self._pictures_left() > 0

    def finish(self) -> None:
        """Scores the required changes on all their images, and makes the `measures`."""
        self._extend([CLEAN, *self._required], self.data.sample(self.budget.changed))
        self._extend([CLEAN], self.data.sample(self.budget.clean))
        if not self.agenda.with_figures:
            return
        sample = self.data.sample(self.budget.sample)
        work = list(itertools.product(MEASURES, self.models))
        for (measure, name), share in zip(
            work, shares([MEASURES[x] for x, _ in work]), strict=True
        ):
            with part(share):
                self.measures[name] |= measure(self.models[name], sample, self.budget)

    def _pictures_left(self) -> int:
        """About how many more each model will be run on, at most."""
        sample = len(self.data.sample(self.budget.sample))
        figures = self.agenda.with_figures * sample * sum(MEASURES.values())
        return figures + sum(max(0, most - self._done[x]) for x, most in self._most.items())

    def _extend(self, changes: Sequence[Change], data: EvalSet) -> None:
        """Scores each change on the images that it lacks. Changes share their clean passes."""
        ends = sorted({len(data), *(min(self._done[x], len(data)) for x in changes)})
        for start, stop in itertools.pairwise(ends):
            behind = [x for x in changes if self._done[x] == start]
            share = len(behind) * (stop - start) / max(1, self._pictures_left())
            with part(share), contextlib.suppress(NothingReadableError):  # Earlier ones were read.
                self._score(behind, data.select(data.indices[start:stop]))
            self._done.update(dict.fromkeys(behind, stop - start))

    def _score(self, changes: Sequence[Change], data: EvalSet) -> None:
        for name, share in zip(self.models, shares([1] * len(self.models)), strict=True):
            with part(share):
                outcomes = outcomes_of(self.models[name], data, changes)
            for change in changes:
                self._parts[name, change].append(outcomes[change])

    def _is_settled(self, change: Change) -> bool:
        return all(is_settled(self.outcome(model, change)) for model in self.models)
