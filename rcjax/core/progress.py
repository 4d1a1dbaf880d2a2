"""Progress bars, on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def progress_bar(items: Iterable[Any] | None, description: str, total: int, **options: Any) -> tqdm:
    """Shows the time left. In a log file it is redrawn only now and then."""
    in_log = not sys.stderr.isatty() and "ipykernel" not in sys.modules
    interval = 15 if in_log else 0.2
    return tqdm(items, description, total, mininterval=interval, maxinterval=60, **options)
