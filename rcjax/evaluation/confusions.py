"""Each class's accuracy, and which classes are taken for which."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from rcjax.evaluation.accuracy import Scores

_MAX_CONFUSIONS = 10


def by_class(scores: Mapping[str, Scores], classes: Sequence[str]) -> dict[str, Any]:
    """A confusion's share is of its label's pictures. A class without any is left out."""
    accuracies, confusions = {}, {}
    for change, found in scores.items():
        labels, answers = ([classes[x] for x in column] for column in (found.labels, found.answers))
        totals = collections.Counter(labels)
        pairs = collections.Counter(zip(labels, answers, strict=True))
        accuracies[change] = {x: pairs[x, x] / totals[x] for x in classes if totals[x]}
        mistakes = sorted((-count, a, b) for (a, b), count in pairs.items() if a != b)
        confusions[change] = [
            {"label": label, "answer": answer, "share": -count / totals[label]}
            for count, label, answer in mistakes[:_MAX_CONFUSIONS]
        ]
    return {"by_class": accuracies, "confusions": confusions}
