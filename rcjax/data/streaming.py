"""Reads examples ahead, on several threads, and notes those that are broken."""

import itertools
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from rcjax.core import parallel
from rcjax.core.threads import map_ahead, readers
from rcjax.data.images import BrokenImageError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_READS_PER_TASK = 8  # Handing a thread a task costs more than reading a thumbnail.


class SkippedImages:
    """The broken images met so far. Each is named once, whichever thread meets it."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._lock = threading.Lock()

    def add(self, error: BrokenImageError) -> None:
        with self._lock:
            if error.name not in self._names:
                self._names.add(error.name)
                logger.warning("%s Skipping it.", error)

    def restore(self, names: Iterable[str]) -> None:
        with self._lock:
            self._names.update(names)

    def names(self) -> list[str]:
        with self._lock:
            return sorted(self._names)

    def names_in_all_processes(self) -> list[str]:
        return sorted({name for names in parallel.gather(self.names()) for name in names})


def readable(
    indices: Sequence[int], read: Callable[[int], T], skipped: SkippedImages
) -> Iterator[tuple[int, T]]:
    """Each index, with what `read` gives for it. Those of broken images go to `skipped`."""

    def read_some(start: int) -> list[tuple[int, T]]:
        found = []
        for index in indices[start : start + _READS_PER_TASK]:
            try:
                found.append((index, read(index)))
            except BrokenImageError as error:
                skipped.add(error)
        return found

    starts = range(0, len(indices), _READS_PER_TASK)
    return itertools.chain.from_iterable(map_ahead(read_some, starts, readers()))
