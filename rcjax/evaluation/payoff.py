"""Whether a repair's gain on changed photos pays for its loss on clean ones."""

import statistics
from collections.abc import Collection, Mapping
from typing import Any, TypedDict

_MOST_BREAK_EVEN = 0.25
_NOTABLE_GAIN = 0.05


class Payoff(TypedDict):
    """`worth_shipping` is None if there are too few photos to tell.

    Attributes:
      gain: the mean over the changes.
      break_even: the share of changed photos at which the gain equals the loss.
    """

    worth_shipping: bool | None
    gain: float | None
    gain_is_sure: bool
    break_even: float | None


def payoff(gains: Collection[Mapping[str, Any]], clean: Mapping[str, Any]) -> Payoff:
    """From paired differences: under each change that the repair is for, and on clean photos."""
    gain, loss = statistics.fmean(x["difference"] for x in gains), max(0.0, -clean["difference"])
    is_sure = gain > 0 and any(x["difference"] > 0 and x["p"] < 0.05 / len(gains) for x in gains)
    break_even = loss / (gain + loss) if gain > 0 else None
    worth: bool | None = is_sure and loss / (gain + loss) <= _MOST_BREAK_EVEN
    if not is_sure and statistics.fmean(x["interval"][1] for x in gains) >= _NOTABLE_GAIN:
        worth = None
    return Payoff(worth_shipping=worth, gain=gain, gain_is_sure=is_sure, break_even=break_even)
