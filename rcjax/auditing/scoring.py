"""Scores the models of an audit: first what its decision needs, and then all the rest."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rcjax.auditing.agenda import Agenda
from rcjax.auditing.verdicts import is_settled
from rcjax.changes.change import Change
from rcjax.core.trees import joined
from rcjax.evaluation import layers, sweeps
from rcjax.evaluation.eval_set import EvalSet, NothingReadableError
from rcjax.evaluation.inputs import CLEAN
from rcjax.evaluation.outcome import Outcome
from rcjax.evaluation.outcomes import outcomes_of
from rcjax.evaluation.pairs import is_paired
from rcjax.hosts.predictor import Predictor
from rcjax.hosts.spatial.task import SpatialTask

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

# Each is given a sample of the images, and returns keys for the model's entry in the report.
MEASURES: list[Callable[[Predictor, EvalSet, Budget], dict[str, Any]]] = [
    lambda model, sample, _: sweeps.worst_case(model, sample),
    lambda model, sample, budget: sweeps.sweep(model, sample, budget.sweep_steps),
    lambda model, sample, _: layers.consistency(model, sample),
    lambda model, sample, budget: sweeps.spin(model, sample, budget.spin_step),
]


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
            unsettled = [change for change in unsettled if not self._is_settled(change)]
        self._extend([CLEAN], self.data.sample(self.budget.clean).sample(_ROUNDS[-1]))
        if self.data.pairs:
            self._extend(self._paired, self.data.pairs.sample(self.budget.changed))

    @property
    def has_more_to_do(self) -> bool:
        limits = dict.fromkeys(self._required, self.budget.changed) | {CLEAN: self.budget.clean}
        is_short = any(self._done[x] < len(self.data.sample(most)) for x, most in limits.items())
        return is_short or self._makes_measures

    def finish(self) -> None:
        """Scores the required changes on all their images, and makes the `measures`."""
        self._extend([CLEAN, *self._required], self.data.sample(self.budget.changed))
        self._extend([CLEAN], self.data.sample(self.budget.clean))
        sample = self.data.sample(self.budget.sample)
        for measure in MEASURES if self._makes_measures else ():
            for name, model in self.models.items():
                self.measures[name] |= measure(model, sample, self.budget)

    @property
    def _makes_measures(self) -> bool:
        tasks = (model.task for model in self.models.values())
        return self.agenda.is_default and not any(isinstance(x, SpatialTask) for x in tasks)

    def _extend(self, changes: Sequence[Change], data: EvalSet) -> None:
        """Scores each change on the images that it lacks. Changes share their clean passes."""
        ends = sorted({len(data), *(min(self._done[x], len(data)) for x in changes)})
        for start, stop in itertools.pairwise(ends):
            behind = [x for x in changes if self._done[x] == start]
            stretch = data.select(data.indices[start:stop])
            with contextlib.suppress(NothingReadableError):  # Earlier images were readable.
                for name, model in self.models.items():
                    outcomes = outcomes_of(model, stretch, behind)
                    for change in behind:
                        self._parts[name, change].append(outcomes[change])
            self._done.update(dict.fromkeys(behind, stop - start))

    def _is_settled(self, change: Change) -> bool:
        return all(is_settled(self.outcome(model, change)) for model in self.models)
