"""A prefetching `map`, and how many threads to give it."""

import collections
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_MAX_READERS = 16  # Each holds a batch in memory.


def map_ahead(
    function: Callable[[Any], T], items: Iterable[Any], threads: int
) -> Generator[T, None, None]:
    """`map` in threads. Unlike `Executor.map`, it takes only `threads` items in advance."""
    pending: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def cores() -> int:
    """The number of cores that this process may use, which Slurm or a container can limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def readers() -> int:
    """The number of threads to decode images with."""
    return min(cores(), _MAX_READERS)
