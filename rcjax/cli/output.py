"""CSV that a spreadsheet opens safely, and the report on broken images."""

import codecs
import contextlib
import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rcjax.cli import streams
from rcjax.core import outputs
from rcjax.core.errors import RcjaxError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextlib.contextmanager
def csv_writer(path: Path | None, kind: str) -> Iterator[Any]:
    """Writes rows to a file or, without one, to standard output."""
    if path is None:
        yield csv.writer(streams.for_csv())
        return
    with outputs.writing(path, kind) as file:
        yield csv.writer(codecs.getwriter("utf-8")(file))


def path_cell(path: str) -> str:
    """Keeps a spreadsheet from running a path as a formula, and leaves it a valid path."""
    return _as_utf8(f"./{path}" if path.startswith(_FORMULA_STARTS) else path)


def text_cell(text: str) -> str:
    is_formula = text.startswith(_FORMULA_STARTS) and not re.fullmatch(r"[+-]\d+", text)
    return _as_utf8(f"'{text}" if is_formula else text)


def _as_utf8(name: str) -> str:
    """A file's name may be any bytes."""
    return name.encode(errors="backslashreplace").decode()


def fail_if_broken(broken: Sequence[str], total: int) -> None:
    """For when the results of the good images are safely written."""
    if broken:
        raise RcjaxError(
            f"{len(broken)} of {total} images can't be read. The others have their results."
        )
