"""Progress bars and estimates of the time left, on standard error.

A loop by itself has a bar that counts its items. A `job` of many loops has one bar for them all.
Each `part` of it, and each loop, then moves that bar through a share of the work that is left, so
the bar never goes back, whichever parts turn out not to be needed.
"""

import contextlib
import contextvars
import dataclasses
import logging
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from tqdm.auto import tqdm

logger = logging.getLogger(__name__)

T = TypeVar("T")

_UNTIMED_STEPS, _TIMED_STEPS = 2, 3  # The first steps include compiling.
_JOB_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


class _Bar(tqdm):
    """A message draws a delayed bar early, and tqdm would then never end its line."""

    _is_drawn = False

    def display(self, *arguments: Any, **options: Any) -> Any:
        self._is_drawn = True
        return super().display(*arguments, **options)

    def close(self) -> None:
        if self._is_drawn:
            self.delay = 0
        super().close()


@dataclasses.dataclass
class _Job:
    """A bar that goes from 0 to 1, and the place on it where the current part ends."""

    bar: tqdm
    end: float = 1

    def place_after(self, share: float) -> float:
        return self.bar.n + share * (self.end - self.bar.n)

    def move_to(self, place: float) -> None:
        self.bar.update(max(0, min(place, 1) - self.bar.n))


_current = contextvars.ContextVar[_Job | None]("job", default=None)


@contextlib.contextmanager
def job(title: str) -> Iterator[None]:
    """Shows one bar for all the work in a block, unless that is part of a larger job."""
    options = {"bar_format": _JOB_FORMAT, "smoothing": 0, "miniters": 0, "delay": 1}
    if _current.get() or (bar := _bar(None, title, 1, **options)).disable:  # By $TQDM_DISABLE.
        yield
        return
    with bar, _ticking(bar):
        token = _current.set(whole := _Job(bar))
        try:
            yield
            bar.set_postfix_str("", refresh=False)
            whole.move_to(1)
        finally:
            _current.reset(token)


@contextlib.contextmanager
def _ticking(bar: tqdm) -> Iterator[None]:
    """Keeps the clock going while nothing can report its progress, as in compiling."""

    def tick() -> None:
        while not is_over.wait(max(1, bar.mininterval)):
            if time.time() - bar.last_print_t > bar.mininterval:
                bar.refresh()

    is_over, thread = threading.Event(), threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


@contextlib.contextmanager
def part(share: float, doing: str = "") -> Iterator[None]:
    """Gives a block about that `share` of the time that is left in the part around it."""
    if not (whole := _current.get()):
        yield
        return
    outer_end, whole.end = whole.end, whole.place_after(share)
    if doing:
        whole.bar.set_postfix_str(doing, refresh=False)
    try:
        yield
        whole.move_to(whole.end)
    finally:
        whole.end = outer_end


def shares(costs: Sequence[float]) -> list[float]:
    """The `share` for each of several parts in a row, which fill the part around them.

    >>> shares([1, 2, 0, 2])
    [0.2, 0.5, 0.0, 1.0]
    """
    return [cost / (sum(costs[place:]) or 1) for place, cost in enumerate(costs)]


def progress_bar(
    items: Iterable[Any] | None, description: str, total: int, *, share: float = 1, **options: Any
) -> "tqdm | _Loop":
    """Shows the time left in a loop. In a job, the loop is a part with that `share`."""
    if whole := _current.get():
        return _Loop(whole, items or (), description, total, share, options.get("initial", 0))
    return _bar(items, description, total, **options)


class _Loop:
    """Stands in for a loop's own bar, and moves the job's."""

    def __init__(
        self, whole: _Job, items: Iterable[Any], title: str, total: int, share: float, initial: int
    ) -> None:
        self._job, self._items, self._title, self._total = whole, items, title, max(1, total)
        self._start, self._end, self._count = whole.bar.n, whole.place_after(share), 0
        self._notes = ""
        self.update(initial)
        whole.bar.initial += whole.bar.n - self._start  # What is resumed says nothing of the pace.

    def update(self, count: int = 1) -> None:
        self._count = min(self._total, self._count + count)
        doing = f"{self._title} {self._count}/{self._total}{self._notes}"
        self._job.bar.set_postfix_str(doing, refresh=False)
        self._job.move_to(self._start + (self._end - self._start) * self._count / self._total)

    def set_postfix(self, *, refresh: bool, **notes: str) -> None:
        self._notes = "".join(f", {name}={text}" for name, text in notes.items())

    def __iter__(self) -> Iterator[Any]:
        return counted(self._items, self)

    def __enter__(self) -> "_Loop":
        return self

    def __exit__(self, *_: object) -> None:
        pass


def counted(items: Iterable[T], bar: "tqdm | _Loop") -> Iterator[T]:
    """Passes the items on, and moves a bar that other work may share."""
    for item in items:
        bar.update()
        yield item


def _bar(items: Iterable[Any] | None, description: str, total: int, **options: Any) -> tqdm:
    """In a log file it is redrawn only now and then."""
    in_log = not sys.stderr.isatty() and "ipykernel" not in sys.modules
    interval = 15 if in_log else 0.2
    return _Bar(items, description, total, mininterval=interval, maxinterval=60, **options)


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
