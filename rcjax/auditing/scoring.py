"""The order of an audit's work: first what its decision needs, and then all the rest."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from rcjax.auditing.agenda import Agenda
from rcjax.auditing.measure import Measure, Plan
from rcjax.auditing.tally import Tally
from rcjax.auditing.verdicts import is_settled
from rcjax.changes.change import Change
from rcjax.core.progress import progress_bar
from rcjax.evaluation import invariance, sweeps
from rcjax.evaluation.examples import Examples
from rcjax.evaluation.outcomes import Outcome
from rcjax.evaluation.pairs import is_paired
from rcjax.hosts.predictor import Predictor

MEASURES = [
    Measure(
        lambda model, sample, _: sweeps.worst_case(model, sample),
        lambda size, _: size * (1 + sweeps.WORST_OF),
    ),
    Measure(
        lambda model, sample, plan: sweeps.sweep(model, sample, plan.steps),
        lambda size, plan: size * (1 + len(sweeps.sweep_distortions(plan.steps))),
    ),
    Measure(
        lambda model, sample, _: invariance.consistency(model, sample), lambda size, _: size * 2
    ),
    Measure(
        lambda model, sample, plan: sweeps.spin(model, sample, plan.spin_step),
        lambda _, plan: 1 + 360 // plan.spin_step,
    ),
]

FULL = Plan(None, None, 100, sweeps.STEPS, 1)
QUICK = Plan(1000, 112, 24, sweeps.COARSE_STEPS, 6)

_ROUNDS = 128, 256, 512, 1024, 2048  # The images after which the verdicts are looked at.


class Scoring:
    def __init__(
        self, models: Mapping[str, Predictor], examples: Examples, agenda: Agenda, plan: Plan
    ) -> None:
        self.models, self.examples, self.agenda, self.plan = models, examples, agenda, plan
        self.tally, self._pairs_tally = Tally(models), Tally(models)
        self._paired = list(filter(is_paired, agenda.changes.values()))
        self._promised = [x for x in agenda.spoilers if x not in agenda.optional]
        self._measures = MEASURES if agenda.is_usual else []

    def outcome(self, model: str, change: Change) -> Outcome:
        return (self._pairs_tally if is_paired(change) else self.tally).outcome(model, change)

    def decide(self) -> None:
        """Scores each change until its verdict is sure for every model."""
        doubtful, (clean, distorted) = self.agenda.spoilers, self._limited(_ROUNDS[-1])
        with progress_bar(None, "Deciding", 0, unit="image") as bar:
            examples = dataclasses.replace(self.examples, bar=bar)
            for count in _ROUNDS:
                bar.total = bar.n + self.tally.passes(doubtful, distorted)
                self.tally.extend(doubtful, examples.at_most(min(count, distorted)))
                doubtful = [change for change in doubtful if not self._is_settled(change)]
                if not doubtful:
                    break
            bar.total = bar.n + self.tally.passes([], clean)
            self.tally.extend([], examples.at_most(clean))
            if examples.pairs:
                pairs = dataclasses.replace(examples.pairs, bar=bar).at_most(self.plan.distorted)
                bar.total = bar.n + self._pairs_tally.passes(self._paired, len(pairs))
                self._pairs_tally.extend(self._paired, pairs)

    @property
    def passes_left(self) -> int:
        clean, distorted = self._limited(None)
        sample = len(self.examples.at_most(self.plan.sample))
        costly = sum(each.passes(sample, self.plan) for each in self._measures) * len(self.models)
        further = self.tally.passes([], clean) - self.tally.passes([], distorted)
        return self.tally.passes(self._promised, distorted) + further + costly

    def finish(self) -> dict[str, dict[str, Any]]:
        """Scores the promised changes on all their images. Returns each model's measures."""
        total = self.passes_left
        with progress_bar(None, "Measuring", total, unit="image", disable=not total) as bar:
            examples = dataclasses.replace(self.examples, bar=bar)
            self.tally.extend(self._promised, examples.at_most(self.plan.distorted))
            self.tally.extend([], examples.at_most(self.plan.clean))
            sample = examples.at_most(self.plan.sample)
            measured = {name: dict(self._measure(x, sample)) for name, x in self.models.items()}
            bar.total = bar.n  # A measure may have stopped early.
        return measured

    def _measure(self, model: Predictor, sample: Examples) -> Iterator[tuple[str, Any]]:
        for each in self._measures:
            yield from each.run(model, sample, self.plan).items()

    def _limited(self, most: int | None) -> tuple[int, int]:
        """The number of clean images, and of distorted ones."""
        some = self.examples.at_most(most)
        return len(some.at_most(self.plan.clean)), len(some.at_most(self.plan.distorted))

    def _is_settled(self, change: Change) -> bool:
        return all(is_settled(self.outcome(x, change)) for x in self.models)
