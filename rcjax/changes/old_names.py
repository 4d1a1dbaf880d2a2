"""The names of changes in files that earlier releases stored."""

from collections.abc import Mapping
from typing import Any

_RENAMED = {"scale-1/2": "half", "scale-1/3": "third", "=": ":"}


def current(text: str) -> str:
    """Rewrites a stored name, or a list of them, as `parse_changes` takes it.

    >>> current("scale-1/2,RTS+blur=2")
    'half,RTS+blur:2'
    """
    for old, new in _RENAMED.items():
        text = text.replace(old, new)
    return text


def with_current_keys(by_change: Mapping[str, Any]) -> dict[str, Any]:
    return {current(name): value for name, value in by_change.items()}
