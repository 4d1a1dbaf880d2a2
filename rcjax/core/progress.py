"""Progress bars and estimates of the time left, on standard error."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tqdm.auto import tqdm

logger = logging.getLogger(__name__)

T = TypeVar("T")

_UNTIMED_STEPS, _TIMED_STEPS = 2, 3  # The first steps include compiling.


def progress_bar(items: Iterable[Any] | None, description: str, total: int, **options: Any) -> tqdm:
    """Shows the time left. In a log file it is redrawn only now and then."""
    in_log = not sys.stderr.isatty() and "ipykernel" not in sys.modules
    interval = 15 if in_log else 0.2
    return tqdm(items, description, total, mininterval=interval, maxinterval=60, **options)


class TimeEstimate:
    """Logs once how long a loop will take, from the pace of its first steps."""

    def __init__(self) -> None:
        self._times: list[float] = []

    def tick(self, steps_left: float) -> None:
        if len(self._times) == _UNTIMED_STEPS + _TIMED_STEPS:
            return
        self._times.append(time.monotonic())
        if len(self._times) == _UNTIMED_STEPS + _TIMED_STEPS:
            pace = (self._times[-1] - self._times[_UNTIMED_STEPS - 1]) / _TIMED_STEPS
            logger.info("Estimated time: %s.", _roughly(pace * steps_left))


def _roughly(seconds: float) -> str:
    """A time in words, as vague as an estimate is.

    >>> _roughly(40), _roughly(700), _roughly(30_000)
    ('a minute or so', 'about 12 minutes', 'about 8 hours')
    """
    for unit, length in {"days": 86_400, "hours": 3_600, "minutes": 60}.items():
        if seconds >= 2 * length:
            return f"about {seconds / length:.0f} {unit}"
    return "a minute or so"


def counted(items: Iterable[T], bar: tqdm) -> Iterator[T]:
    """Passes the items on, and moves a bar that other work may share."""
    for item in items:
        bar.update()
        yield item
