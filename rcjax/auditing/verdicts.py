"""Whether a change hurts a model, and whether more images could alter that."""

from collections.abc import Iterable
from typing import Literal

from rcjax.evaluation.intervals import SIGNIFICANCE
from rcjax.evaluation.outcome import Outcome

Verdict = Literal["hurts", "unsure", "harmless"]

# The least loss that matters, and the most that may pass unseen. Without labels both are higher,
# as many of the answers that a mild change flips were wrong anyway.
LIMITS = {
    "top1": (0.03, 0.05),
    "map": (0.02, 0.03),
    "miou": (0.02, 0.03),
    "agreement": (0.10, 0.15),
}
_SETTLED_LEVEL = 0.998  # Stricter than a verdict's 95%, as the scores are checked in every round.


def verdict(outcome: Outcome) -> Verdict:
    (matters, bearable), change = LIMITS[outcome.metric], outcome.from_clean
    loss = round(-change["difference"], 3)  # As it is printed.
    if change["p"] < SIGNIFICANCE and change["interval"][1] < 0 and loss >= matters:
        return "hurts"
    return "harmless" if -change["interval"][0] < bearable else "unsure"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=("hurts", "unsure", "harmless").index)


def is_settled(outcome: Outcome) -> bool:
    matters, bearable = LIMITS[outcome.metric]
    low, high = outcome.change_from_clean(_SETTLED_LEVEL)["interval"]
    return -high > matters or -low < bearable
