"""Whether a repair's gain on changed photos pays for its loss on clean ones."""

import statistics
from collections.abc import Collection, Mapping
from typing import Any, TypedDict

from rcjax.evaluation.intervals import SIGNIFICANCE

_MAX_BREAK_EVEN = 0.25
_NOTABLE_GAIN = 0.05


class Payoff(TypedDict):
    """The figures behind the decision to ship a repair.

    Attributes:
      worth_shipping: the decision, or None if there are too few photos to tell.
      gain: the mean gain over the changes.
      gain_is_sure: whether chance can be ruled out.
      loss: the loss on clean photos, or 0 if there is none.
      break_even: the share of changed photos at which the gain equals the loss.
    """

    worth_shipping: bool | None
    gain: float | None
    gain_is_sure: bool
    loss: float
    break_even: float | None


def payoff(gains: Collection[Mapping[str, Any]], clean: Mapping[str, Any]) -> Payoff:
    """Weighs a repair against its host. Audits and repairs both decide by this.

    Args:
      gains: the `intervals.difference` from host to repair under each change that it is for.
      clean: that difference on clean photos.
    """
    loss = max(0.0, -clean["difference"])
    if not gains:
        return Payoff(
            worth_shipping=None, gain=None, gain_is_sure=False, loss=loss, break_even=None
        )
    gain = statistics.fmean(x["difference"] for x in gains)
    level = SIGNIFICANCE / len(gains)  # Bonferroni's correction.
    is_sure = gain > 0 and any(x["difference"] > 0 and x["p"] < level for x in gains)
    break_even = loss / (gain + loss) if gain > 0 else None
    worth: bool | None = is_sure and break_even is not None and break_even <= _MAX_BREAK_EVEN
    if not is_sure and statistics.fmean(x["interval"][1] for x in gains) >= _NOTABLE_GAIN:
        worth = None
    return Payoff(
        worth_shipping=worth, gain=gain, gain_is_sure=is_sure, loss=loss, break_even=break_even
    )
