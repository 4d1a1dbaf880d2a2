"""How an audit's sentences name changes and give figures."""

from collections.abc import Iterable, Mapping
from typing import Any

from rcjax.changes.change import Change, Span
from rcjax.changes.names import family_of
from rcjax.evaluation.distortions import is_own
from rcjax.evaluation.pairs import PAIRED_CHANGE

_NAMED = {
    "none": "no change",
    "R": "rotation by up to 90°",
    "T": "a shift of up to a fifth of the side",
    "S": "scaling by 0.7 to 1.2",
    "RTS": "a mix of rotation, shift and scaling",
    "rot90": "a quarter turn to the left",
    "rot180": "a half turn",
    "rot270": "a quarter turn to the right",
    "rotation": "rotation by any angle",
    **dict.fromkeys(["scale-1/2", "half"], "shrinking to half the size"),
    **dict.fromkeys(["scale-1/3", "third"], "shrinking to a third of the size"),
}
_BY_STRENGTH = {
    "rotation": "a tilt of up to {}°",
    **dict.fromkeys(["half", "third"], "shrinking to {} of the size"),
    "blur": "a blur of {} px",
    "noise": "noise of {} levels",
    "jpeg": "JPEG compression at quality {}",
    "dark": "darkening to {} of the brightness",
}


def describe(change: Change) -> str:
    """In plain words, or as nothing if it has a function of the user's, whatever that is called.

    >>> from rcjax.changes.names import parse_changes
    >>> describe(*parse_changes("rot180+blur:1-4@input").values())
    "a half turn with a blur of 1 to 4 px at the model's input"
    """
    if change == PAIRED_CHANGE:
        return "the change in your pairs"
    if is_own(change):
        return ""
    if change.parts:
        return " with ".join(map(describe, change.parts))
    if change.name in _NAMED:
        return _NAMED[change.name]
    span = change.strength
    strength = f"{span.low:g} to {span.high:g}" if isinstance(span, Span) else f"{span:.3g}"
    text = _BY_STRENGTH.get(family_of(change.name), change.name).format(strength)
    return text + " at the model's input" * change.at_input_size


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
