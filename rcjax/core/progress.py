"""Progress bars, on standard error."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")


def progress_bar(items: Iterable[Any] | None, description: str, total: int, **options: Any) -> tqdm:
    """Shows the time left. In a log file it is redrawn only now and then."""
    in_log = not sys.stderr.isatty() and "ipykernel" not in sys.modules
    interval = 15 if in_log else 0.2
    return tqdm(items, description, total, mininterval=interval, maxinterval=60, **options)


def counted(items: Iterable[T], bar: tqdm) -> Iterator[T]:
    """Passes the items on, and moves a bar that other work may share."""
    for item in items:
        bar.update()
        yield item
