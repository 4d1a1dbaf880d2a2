"""Each class's accuracy, and which classes are taken for which."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

_MOST_CONFUSIONS = 10


class Confusions:
    """Counts pairs of a label and an answer, under each distortion."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._pairs = collections.defaultdict[str, collections.Counter[tuple[str, str]]](
            collections.Counter
        )

    def add(self, distortion: str, pairs: np.ndarray) -> None:
        self._pairs[distortion].update((self._classes[a], self._classes[b]) for a, b in pairs)

    def results(self) -> dict[str, Any]:
        """A confusion's share is of its label's pictures. A class without any is left out."""
        by_class, confusions = {}, {}
        for distortion, pairs in self._pairs.items():
            totals = collections.Counter[str]()
            for (label, _), count in pairs.items():
                totals[label] += count
            by_class[distortion] = {x: pairs[x, x] / totals[x] for x in self._classes if totals[x]}
            mistakes = sorted((-count, a, b) for (a, b), count in pairs.items() if a != b)
            confusions[distortion] = [
                {"label": label, "answer": answer, "share": -count / totals[label]}
                for count, label, answer in mistakes[:_MOST_CONFUSIONS]
            ]
        return {"by_class": by_class, "confusions": confusions}
