"""Every model's answers under each change, on more and more of the examples."""

import collections
import contextlib
import itertools
from collections.abc import Mapping, Sequence

from rcjax.changes.change import Change
from rcjax.core.trees import joined
from rcjax.evaluation.distortions import DISTORTIONS
from rcjax.evaluation.examples import Examples, NothingReadableError
from rcjax.evaluation.outcomes import Outcome, outcomes_under
from rcjax.hosts.predictor import Predictor

CLEAN = DISTORTIONS["none"]


class Tally:
    """All models meet the same examples, and equal changes share their passes."""

    def __init__(self, models: Mapping[str, Predictor]) -> None:
        self._models = models
        self._done = collections.Counter[Change]()
        self._parts: dict[tuple[str, Change], list[Outcome]] = collections.defaultdict(list)

    def outcome(self, model: str, change: Change) -> Outcome:
        return joined(self._parts[model, change])

    def extend(self, changes: Sequence[Change], examples: Examples) -> None:
        """Scores those of the examples that it hasn't yet. They must begin as they did before."""
        for start, stop, behind in self._runs(changes, len(examples)):
            some = examples.only(examples.indices[start:stop])
            is_new = {change for change in behind if self._done[change] == start}
            with contextlib.suppress(NothingReadableError):  # The earlier examples were readable.
                for name, model in self._models.items():
                    for change, x in zip(behind, outcomes_under(model, some, behind), strict=True):
                        if change in is_new:
                            self._parts[name, change].append(x)
            self._done.update(dict.fromkeys(is_new, stop - start))

    def passes(self, changes: Sequence[Change], count: int) -> int:
        """The pictures that `extend` would run, to reach `count` examples."""
        runs = self._runs(changes, count)
        return len(self._models) * sum((stop - start) * len(x) for start, stop, x in runs)

    def _runs(self, changes: Sequence[Change], count: int) -> list[tuple[int, int, list[Change]]]:
        """Stretches of examples, with the changes that lack them. The clean one is always first."""
        ends = sorted({count, *(min(self._done[change], count) for change in (CLEAN, *changes))})
        return [
            (start, stop, [CLEAN, *(x for x in changes if self._done[x] <= start)])
            for start, stop in itertools.pairwise(ends)
        ]
