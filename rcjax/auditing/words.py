"""How an audit's sentences name changes and give figures."""

from collections.abc import Iterable, Mapping
from typing import Any

from rcjax.changes.change import Change
from rcjax.evaluation.pairs import PAIRED_CHANGE


def describe(change: Change) -> str:
    """In plain words, or as nothing if it has a function of the user's, whatever that is called.

    >>> from rcjax.changes.names import parse_changes
    >>> describe(*parse_changes("rot180+blur:1-4@input").values())
    "a half turn with a blur of 1 to 4 px at the model's input"
    """
    if change == PAIRED_CHANGE:
        return "the change in your pairs"
    if change.parts and not change.is_own:
        return " with ".join(map(describe, change.parts))
    return change.describe()


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def points(change: Mapping[str, Any], sign: int) -> str:
    """A paired difference as a gain, or with a `sign` of -1 as a loss."""
    low, high = sorted(100 * sign * bound for bound in change["interval"])
    amount = 100 * sign * change["difference"] + 0  # Adding 0 drops the sign of -0.
    return f"{amount:.1f} points (95% interval {low:.1f} to {high:.1f})"
