"""Finding a table's header, and the columns that name its images and their splits."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from rcjax.core.errors import RcjaxError
from rcjax.data.dataset import SPLIT_NAMES
from rcjax.data.files import has_image_suffix
from rcjax.data.layout import split_in, words_of
from rcjax.data.tables.matching import ImageIndex
from rcjax.data.tables.rows import Row

_FILE_WORDS = {"file", "filename", "filepath", "fname", "image", "img", "path", "photo", "picture"}
_LABEL = re.compile(
    r"(image |true )?(labels?|class(es)?|category|target)( ?(name|id|idx|index))?|ground truth"
)
_SPLIT = re.compile(r"(data ?)?(split|set)|subset|partition|usage|phase")
_SAMPLE = 1000


class Column:
    def __init__(self, number: int, name: str, cells: list[str]) -> None:
        self.number, self.name, self.cells = number, name, cells
        self.values = set(cells)

    def __str__(self) -> str:
        return repr(self.name) if self.name else f"column {self.number + 1}"


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows that name an image which is there.

    Attributes:
      header: the names of the columns; none if the table has no header.
      lines, files, splits: for each row. A split is known only from a column of splits.
      columns: the other columns that aren't empty.
      unmatched: the rows that name no image, as (line, name).
    """

    path: Path
    header: Sequence[str]
    lines: list[int]
    files: list[str]
    splits: Sequence[str | None]
    columns: list[Column]
    unmatched: list[tuple[int, str]]


def names_labels(heading: str) -> bool:
    return bool(_LABEL.fullmatch(" ".join(words_of(heading)))) and not re.search(r"\d", heading)


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[0-9]+([.,][0-9]*)?([eE][-+]?[0-9]+)?", cell))


def match_table(path: Path, rows: list[Row], index: ImageIndex) -> Table | None:
    """None if no column names the images."""
    default = split_in(path.stem)
    if (key := file_column(path, rows, index)) is None:
        return None
    header, start = _header(rows, key, index, default)
    rows = [row for row in rows[start:] if row.cells != header]  # Joined files repeat it.
    width = len(header) or _usual_width(rows)
    names = header or ("",) * width
    columns = [Column(i, names[i], [row.cell(i) for row in rows]) for i in range(width) if i != key]
    split_column = next(filter(_holds_splits, columns), None)
    split_of = {value: split_in(value) for value in split_column.values} if split_column else {}

    kept, files, splits, unmatched = [], [], [], []
    for i, row in enumerate(rows):
        stated = split_column.cells[i] if split_column else ""
        found = index.find(row.cell(key), split_of.get(stated) or default)
        if not found:
            unmatched.append((row.line, row.cell(key)))
            continue
        if len(found) > 1:
            fault = f"could mean {found[0]} or {found[1]}. Give the whole path, or remove one"
        elif any(row.cells[width:]):
            fault = f"has more than {width} cells. Put quotes around a cell that holds a delimiter"
        elif stated and not split_of[stated]:
            fault = f"has the split {stated!r}. Write train, validation or test"
        else:
            kept.append(i)
            files.append(found[0])
            splits.append(split_of.get(stated))
            continue
        raise RcjaxError(f"Line {row.line} of {path} {fault}.")
    rest = (Column(c.number, c.name, [c.cells[i] for i in kept]) for c in columns)
    others = [
        column
        for column in rest
        if column.values != {""} and not (split_column and column.number == split_column.number)
    ]
    lines = [rows[i].line for i in kept]
    return Table(path, header, lines, files, splits, others, unmatched) if files else None


def file_column(path: Path, rows: list[Row], index: ImageIndex) -> int | None:
    """The column whose cells match the images. Row numbers and labels can match by chance."""
    split, columns = split_in(path.stem), range(_usual_width(rows))
    for sample in (rows[:: len(rows) // _SAMPLE + 1], rows):
        cells = [{row.cell(column) for row in sample} for column in columns]
        matched = [[cell for cell in column if index.find(cell, split)] for column in cells]
        if 4 * (most := max(map(len, matched), default=0)) > len(sample):
            break
    ranks = {}
    for column in (column for column in columns if 2 * len(matched[column]) >= most > 0):
        header, _ = _header(rows, column, index, split)
        heading = header[column] if column < len(header) else ""
        is_text = not all(map(is_number, matched[column]))
        is_outranked = not _file_likeness(heading) and any(map(_file_likeness, header))
        if is_text or not (names_labels(heading) or is_outranked):
            ranks[column] = (is_text, _file_likeness(heading), len(matched[column]), bool(header))
    if not ranks:
        return None
    first, *rivals = [column for column in ranks if ranks[column] == max(ranks.values())]
    for rival in rivals if ranks[first][-1] else ():
        for row in sample:
            ours, theirs = (index.find(row.cell(column), split) for column in (first, rival))
            if ours and theirs and ours != theirs:
                raise RcjaxError(
                    f"Columns {first + 1} and {rival + 1} of {path} both name images. Remove the "
                    "one that the labels are not for."
                )
    return first


def _header(
    rows: list[Row], key: int, index: ImageIndex, split: str | None
) -> tuple[tuple[str, ...], int]:
    """The header, if there is one, and where the data start. Titles may come first."""
    first = next(i for i, row in enumerate(rows) if index.find(row.cell(key), split))
    usual = _usual_width(rows[first : first + _SAMPLE])

    def likeness(i: int) -> tuple[bool, bool, int]:
        cells, heading = rows[i].cells, rows[i].cell(key)
        names_files = bool(_file_likeness(heading) and re.fullmatch(r"\D{1,20}", heading))
        is_named = names_files or any(map(names_labels, cells))
        return len(cells) >= usual, is_named, sum(map(bool, cells))

    above = [
        i
        for i, row in enumerate(rows[: min(first, _SAMPLE)])
        if not has_image_suffix(row.cell(key)) and not is_number(row.cell(key))
    ]
    if above:
        best = max(above, key=likeness)
        is_whole, is_named, filled = likeness(best)
        if is_whole and (filled > 1 or is_named or usual == 1 or not rows[best].cell(0)):
            return rows[best].cells, best + 1
    return (), 0


def _file_likeness(heading: str) -> int:
    words = set(words_of(heading))
    if names_labels(heading):
        return 0
    return 2 if words & _FILE_WORDS else 1 if words & {"id", "name"} else 0


def _usual_width(rows: list[Row]) -> int:
    widths = collections.Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _holds_splits(column: Column) -> bool:
    if _SPLIT.fullmatch(" ".join(words_of(column.name))):
        return any(map(split_in, column.values))
    values = column.values - {""}
    is_splits = bool(values) and all(value.lower() in SPLIT_NAMES for value in values)
    return is_splits and not names_labels(column.name)
