"""From a delimited text file to rows of cells."""

import csv
import io
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rcjax.core.errors import RcjaxError, accessing

_DELIMITERS = "\t;,|"  # A tie goes to the first, since names hold commas more often than tabs.


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_text(path: Path, lines: int | None = None) -> str:
    """The first `lines` of a UTF-8 file, or all of it."""
    with accessing(path), path.open("rb") as file:
        content = b"".join(itertools.islice(file, lines))
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise RcjaxError(f"Line {line} of {path} is not UTF-8. Save it as CSV UTF-8.") from error


def read_yaml(path: Path) -> Any:
    """Every value stays text, or a class named "no" would become False."""
    try:
        return yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"Line {mark.line + 1} of {path}" if mark else path
        raise RcjaxError(f"{where} is not valid YAML.") from error


def read_rows(path: Path, lines: int | None = None) -> list[Row]:
    """The rows that aren't blank, with their cells stripped of spaces."""
    text = read_text(path, lines)
    delimiter = _delimiter(text, " " if path.suffix.lower() == ".txt" else ",")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for record in reader:
            rows.append(Row(line, tuple(map(str.strip, record))))
            line = reader.line_num + 1
    except csv.Error as error:
        raise RcjaxError(f"Can't read line {line} of {path}: {error}. Close its quote.") from error
    return [row for row in rows if any(row.cells)]


def _delimiter(text: str, default: str) -> str:
    """The one on the most lines. `csv.Sniffer` is misled by titles, and by names with spaces."""
    head = [line for line in text[:65536].splitlines() if line.strip()]
    counts = {mark: sum(mark in line for line in head) for mark in _DELIMITERS}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > (len(head) // 2 if default == " " else 0) else default
