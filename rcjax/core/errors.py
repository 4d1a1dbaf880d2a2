"""Mistakes that a user can fix."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

T = TypeVar("T")


class RcjaxError(ValueError):
    """Bad input. The message names the cause and the fix; the command line prints only that."""


class UnreachableError(RcjaxError):
    """The disk, the network or a permission is in the way. The file itself may be sound."""


@contextlib.contextmanager
def accessing(path: object) -> Iterator[None]:
    """Reports a failure to list or read `path` as an `UnreachableError`.

    Each storage client has errors of its own, so any but an `RcjaxError` counts. Decode outside
    the block, or report damage as an `RcjaxError`.
    """
    try:
        yield
    except RcjaxError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        raise UnreachableError(
            f"Can't reach {path}: {cause}. Run it again once that is fixed."
        ) from error


@contextlib.contextmanager
def explained(failure: str) -> Iterator[None]:
    """Makes a sentence of an error that is only a clause, such as "it has no tensor fc.weight"."""
    try:
        yield
    except RcjaxError as error:
        cause = re.sub("^The ", "the ", str(error))
        stop = "" if cause.endswith((".", "?", '"')) else "."
        raise RcjaxError(f"{failure}: {cause}{stop}") from error


def choose(choices: Mapping[str, T], name: str, what: str) -> T:
    """Looks `name` up, or raises an error that lists the choices."""
    if name not in choices:
        raise RcjaxError(f"Unknown {what} {name!r}. Choose from: {', '.join(choices)}.")
    return choices[name]


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to `name`, or nothing if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=3)
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""
