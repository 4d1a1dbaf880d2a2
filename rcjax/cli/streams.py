"""Standard output and error, which may be closed, full or unable to show a name."""

import contextlib
import io
import os
import sys


def prepare() -> None:
    """Makes printing safe."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # Or a file would get its number, and messages.
            setattr(sys, name, stream := open(os.devnull, "w"))  # noqa: PTH123, SIM115
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def finish(message: str) -> None:
    """Prints a last message if it can. Drops what can't be written, as Python would complain."""
    with contextlib.suppress(OSError):
        print(message, end="\n" * bool(message), file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
