"""Standard output and error, which may be closed, full or unable to show a name."""

import contextlib
import io
import os
import sys
from typing import TextIO

from rcjax.core.errors import RcjaxError


def prepare() -> None:
    """Makes printing safe."""
    for name, number in (("stdout", 1), ("stderr", 2)):
        if (stream := getattr(sys, name)) is None:
            _to_nowhere(number)  # Or the next file opened would get the number, and the messages.
            setattr(sys, name, _Closed())
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def for_csv() -> TextIO:
    """Standard output. Except to a terminal, it writes what a CSV file would hold."""
    if isinstance(sys.stdout, _Closed):
        raise RcjaxError("Standard output is closed. Name a file with --out.")
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    return sys.stdout


def finish(message: str = "") -> None:
    """Says a last word if it can, and drops what can't be written, as Python would complain."""
    with contextlib.suppress(OSError):
        print(message, end="\n" * bool(message), file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            _to_nowhere(stream.fileno())


def _to_nowhere(number: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), number)


class _Closed(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)
