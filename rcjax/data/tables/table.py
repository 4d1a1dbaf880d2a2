"""Finds a table's header, and the columns that name its images and their splits."""

import re
import statistics
from pathlib import Path
from typing import NamedTuple

from rcjax.core.errors import RcjaxError
from rcjax.data.dataset import SPLIT_NAMES
from rcjax.data.files import has_image_suffix
from rcjax.data.layout import split_in, words_of
from rcjax.data.tables.matching import ImageIndex
from rcjax.data.tables.rows import Row, read_rows

_FILE_WORDS = {"file", "filename", "filepath", "fname", "image", "img", "path", "photo", "picture"}
_LABEL = r"(image |true )?(labels?|class(es)?|category|target)( ?(name|id|idx|index))?|ground truth"
_SPLIT = r"(data ?)?(split|set)|subset|partition|usage|phase"


class Table(NamedTuple):
    """The rows of a table that name an image which is there.

    Attributes:
      headings: of the columns that hold neither images nor splits, by number. They may be blank.
      rows, files, splits: for each image. A split is known only from a column of splits.
      unmatched: the rows that name no image, as (line, cell).
    """

    path: Path
    headings: dict[int, str]
    rows: list[Row]
    files: list[str]
    splits: list[str | None]
    unmatched: list[tuple[int, str]]


def read_table(path: Path, index: ImageIndex, lines: int | None = None) -> Table | None:
    """Matches the first `lines` of a file, or all of it. Gives None if it names no image."""
    rows, default = read_rows(path, lines), split_in(path.stem)
    width = statistics.mode(len(row.cells) for row in reversed(rows)) if rows else 0
    columns = ({row.cell(column) for row in rows} for column in range(width))
    matches = [  # For each column, the file that each cell names.
        {cell: x[0] for cell in cells if (x := index.find(cell, default))} for cells in columns
    ]
    if not any(matches):
        return None
    header, rows = _take_header(rows, matches)
    if (key := _image_column(path, header, rows, matches)) is None:
        return None
    headings = {column: heading for column, heading in enumerate(header) if column != key}
    split_column = next((i for i in headings if _holds_splits(header[i], rows, i)), -1)
    headings.pop(split_column, None)

    table = Table(path, headings, [], [], [], [])
    for row in rows:
        stated = row.cell(split_column) if split_column >= 0 else ""
        split, where = split_in(stated), f"Line {row.line} of {path}"
        if not (found := index.find(row.cell(key), split or default)):
            table.unmatched.append((row.line, row.cell(key)))
            continue
        if len(found) > 1:
            raise RcjaxError(f"{where} could mean {found[0]} or {found[1]}. Give the whole path.")
        if any(row.cells[len(header) :]):
            raise RcjaxError(f"{where} has more than {len(header)} cells. Are quotes missing?")
        if stated and not split:
            raise RcjaxError(f"{where} has the split {stated!r}. Write train, validation or test.")
        table.rows.append(row)
        table.files.append(found[0])
        table.splits.append(split)
    return table if table.files else None


def is_label_heading(heading: str) -> bool:
    return bool(re.fullmatch(_LABEL, " ".join(words_of(heading)))) and not re.search(r"\d", heading)


def _take_header(
    rows: list[Row], matches: list[dict[str, str]]
) -> tuple[tuple[str, ...], list[Row]]:
    """The header is the likeliest row above the first image. Others there may be titles."""
    key, width = matches.index(max(matches, key=len)), len(matches)
    first = next(i for i, row in enumerate(rows) if row.cell(key) in matches[key])
    above = [row for row in rows[:first] if _could_be_header(row, key, width)]
    if not above:
        return ("",) * width, rows

    def likelihood(row: Row) -> tuple[int, int]:
        short = [cell for cell in row.cells if re.fullmatch(r"\D{1,20}", cell)]
        known = [cell for cell in short if _file_rank(cell) or is_label_heading(cell)]
        return len(known), sum(map(bool, row.cells))

    header = max(above, key=likelihood)
    # Files that were joined repeat it.
    return header.cells, [x for x in rows if x.line > header.line and x.cells != header.cells]


def _could_be_header(row: Row, key: int, width: int) -> bool:
    """A title is no header, and nor is the row of an image that is missing."""
    is_title = len(row.cells) < width or (width > 1 and not any(row.cells[1:]))
    return not (is_title or has_image_suffix(row.cell(key)) or row.cell(key).isdecimal())


def _image_column(
    path: Path, header: tuple[str, ...], rows: list[Row], matches: list[dict[str, str]]
) -> int | None:
    """The column whose cells match the images. Row numbers and labels can match by chance."""
    ranks, most = {}, max(map(len, matches))
    for column, (heading, cells) in enumerate(zip(header, matches, strict=False)):
        is_text = any(map(str.isalpha, "".join(cells)))
        is_outranked = not _file_rank(heading) and any(map(_file_rank, header))
        if 2 * len(cells) >= most and (is_text or not (is_outranked or is_label_heading(heading))):
            ranks[column] = is_text, _file_rank(heading), len(cells)
    best = [column for column, rank in ranks.items() if rank == max(ranks.values())]
    if len({tuple(matches[i].get(row.cell(i)) for row in rows) for i in best}) > 1:
        raise RcjaxError(
            f"Columns {best[0] + 1} and {best[1] + 1} of {path} both name images. Give only the "
            'right one the heading "image".'
        )
    return best[0] if best else None


def _file_rank(heading: str) -> int:
    """How plainly a heading says that its column names files."""
    words = set() if is_label_heading(heading) else set(words_of(heading))
    return 2 if words & _FILE_WORDS else 1 if words & {"id", "name"} else 0


def _holds_splits(heading: str, rows: list[Row], column: int) -> bool:
    values = {row.cell(column).lower() for row in rows} - {""}
    if re.fullmatch(_SPLIT, " ".join(words_of(heading))):
        return any(map(split_in, values))
    return bool(values) and values <= SPLIT_NAMES.keys() and not is_label_heading(heading)
