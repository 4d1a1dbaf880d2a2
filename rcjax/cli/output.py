"""CSV that a spreadsheet opens safely, and the report on broken images."""

import codecs
import contextlib
import csv
import io
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rcjax.core import outputs
from rcjax.core.errors import RcjaxError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextlib.contextmanager
def csv_writer(path: Path | None, kind: str) -> Iterator[Any]:
    """Writes rows to a file or, without one, to standard output."""
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        yield csv.writer(sys.stdout)
        return
    with outputs.writing(path, kind) as file:
        yield csv.writer(codecs.getwriter("utf-8")(file))


def path_cell(path: str) -> str:
    """Keeps a spreadsheet from running a path as a formula, and leaves it a valid path."""
    return _as_utf8(f"./{path}" if path.startswith(_FORMULA_STARTS) else path)


def text_cell(text: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    is_formula = text.startswith(_FORMULA_STARTS) and not re.fullmatch(r"[+-]\d+", text)
    return _as_utf8(f"'{text}" if is_formula else text)


def _as_utf8(name: str) -> str:
    """Escapes the bytes of a file's name that are not UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def fail_if_broken(broken: Sequence[str], total: int) -> None:
    """Fails the command, once the results of the good images are written."""
    if broken:
        raise RcjaxError(
            f"{len(broken)} of {total} images can't be read. The others have their results."
        )
