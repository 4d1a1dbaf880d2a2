# TEMPORARY: use `core.errors.accessing`.
"""Tells a file that can't be reached just now from one that is damaged."""

import time
from collections.abc import Callable
from typing import TypeVar

from rcjax.core.errors import RcjaxError, UnreachableError

T = TypeVar("T")

_PAUSES = (0.1, 0.4, 1.5)  # Seconds before each further attempt.


def patiently(fetch: Callable[[], T], name: object) -> T:
    """Calls `fetch`, which gets at the file `name`, and tries again briefly if that fails.

    Any error but an `RcjaxError` counts as a failure to reach the file, because each storage client
    has its own. So `fetch` must not decode, unless it reports damage as an `RcjaxError`.
    """
    pauses = iter(_PAUSES)
    while True:
        try:
            return fetch()
        except RcjaxError:
            raise
        except Exception as error:
            if (pause := next(pauses, None)) is None:
                cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
                raise UnreachableError(
                    f"Can't reach {name}: {cause}. Run it again once that is fixed."
                ) from error
            time.sleep(pause)
