"""Sizes and counts that a user gives."""

import numbers
from typing import Any

from rcjax.core.errors import RcjaxError

MAX_SIDE = 8192  # Of a model's input, in pixels.
MIN_REPAIR_PHOTOS, MIN_FIELD_PHOTOS = 40, 20


def as_count(value: Any, what: str, *, low: int = 1, high: int | None = None) -> int:
    """A plain `int`, from any type of whole number.

    >>> as_count(0, "The size", high=MAX_SIDE)
    Traceback (most recent call last):
    rcjax.core.errors.RcjaxError: The size must be 1 or more, not 0.
    """
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, numbers.Real) or value % 1 != 0:
        raise RcjaxError(f"{what} must be a whole number, not {value!r}.")
    if value < low:
        raise RcjaxError(f"{what} must be {low} or more, not {value}.")
    if high is not None and not value <= high:
        raise RcjaxError(f"{what} must be at most {high:,}, not {value}.")
    return int(value)  # type: ignore[call-overload]
