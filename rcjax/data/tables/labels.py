"""Finding the labels among a table's columns."""

import logging
import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

from rcjax.core.errors import RcjaxError
from rcjax.data.layout import words_of
from rcjax.data.tables.table import Column, Table, is_number, names_labels

logger = logging.getLogger(__name__)

_MISSING = {"", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "?"}
_KINDS = {"breed", "diagnosis", "species"}
_BITS = {"": 0, "0": 0, "1": 1, "false": 0, "true": 1}
_FIX = 'To choose a column, give it the heading "label".'


class Labels(NamedTuple):
    """Each row's class, or "" if it has none, and the headings of the columns that gave them."""

    names: list[str]
    headings: tuple[str, ...]


def has_label_heading(table: Table) -> bool:
    return any(names_labels(c.name) or c.name.lower() in _KINDS for c in table.columns)


def labels_of(table: Table, expected: Collection[str] = ()) -> Labels | None:
    """None if the table only lists images.

    `expected` are the headings of the training labels. A test table often has every other column.
    """
    columns = table.columns
    if table.path.name == "val_annotations.txt" and not table.header:
        columns = columns[:1]  # Tiny ImageNet's. The rest is a bounding box.
    if expected and table.header:
        same = [column for column in columns if column.name.lower() in expected]
        columns = same or [column for column in columns if names_labels(column.name)]
    elif any(map(names_labels, table.header)):
        columns = [column for column in columns if names_labels(column.name)]
    columns = [column for column in columns if column.name.lower() == "label"] or columns
    columns = [column for column in columns if not _is_free_text(column)]
    if not columns:
        return None
    if len(columns) == 1:
        return _from_column(table, columns[0])

    possible = [column for column in columns if _could_be_labels(column, table)] or columns
    bits = [c for c in columns if c.name and all(_tidy(v).lower() in _BITS for v in c.values)]
    if all(_same_grouping(possible[0], column) for column in possible[1:]) and len(bits) < 2:
        worded = [c for c in possible if not all(map(is_number, c.values - _MISSING))]
        if len(worded) < 2:  # Such as class_id and class_name.
            chosen = (worded or possible)[0]
            if not names_labels(chosen.name):
                logger.warning("Taking %s of %s for the labels. %s", chosen, table.path, _FIX)
            return _from_column(table, chosen)
    if len(bits) > 1:
        labels = _from_one_hot(table, bits)
        if rest := [column for column in possible if column not in bits]:
            raise RcjaxError(
                f"The labels in {table.path} could be the one-hot columns {_listed(bits)}, or "
                f"{_listed(rest)}. To choose the one-hot ones, delete the others. {_FIX}"
            )
        return labels
    raise RcjaxError(f"The labels in {table.path} could be any of {_listed(possible)}. {_FIX}")


def _could_be_labels(column: Column, table: Table) -> bool:
    """Row numbers, measurements and constants are not."""
    if table.header and words_of(column.name) in ([], ["unnamed"], ["index"]):
        return False
    return len(column.values) > 1 and not _is_measurement(column)


def _is_free_text(column: Column) -> bool:
    """Such as captions or further ids, which differ on every row."""
    is_distinct = len(column.values) == len(column.cells) > 10
    return is_distinct and bool(column.name) and not names_labels(column.name)


def _is_measurement(column: Column) -> bool:
    values = column.values - _MISSING
    if 2 * len(values) <= len(column.cells) or not all(map(is_number, values)):
        return False
    return not all(_tidy(value).lstrip("+-").isdigit() for value in values)


def _same_grouping(a: Column, b: Column) -> bool:
    return len(a.values) == len(b.values) == len(set(zip(a.cells, b.cells, strict=True)))


def _from_column(table: Table, column: Column) -> Labels:
    if _is_measurement(column):
        raise RcjaxError(
            f"In {table.path}, {column} holds measurements, such as {max(column.values)}, and not "
            f"classes. {_FIX}"
        )
    tidied = {value: _tidy(value) for value in column.values}
    for value in (value for value in tidied if "\n" in value):
        line = table.lines[column.cells.index(value)]
        raise RcjaxError(f"The label on line {line} of {table.path} spans lines. Close its quote.")
    return Labels([tidied[cell] for cell in column.cells], (column.name.lower(),))


def _from_one_hot(table: Table, columns: list[Column]) -> Labels:
    names = [""] * len(table.lines)
    counts = [0] * len(table.lines)
    for column in columns:
        name, ones = _tidy(column.name), {v for v in column.values if _BITS[_tidy(v).lower()]}
        for i in (i for i, cell in enumerate(column.cells) if cell in ones):
            names[i] = name
            counts[i] += 1
    for i, count in enumerate(counts):
        if count != 1 and any(_tidy(column.cells[i]) for column in columns):
            raise RcjaxError(
                f"Line {table.lines[i]} of {table.path} marks {count} of {_listed(columns)}, but "
                f"an image has one class. {_FIX}"
            )
    return Labels(names, tuple(column.name.lower() for column in columns))


def _tidy(value: str) -> str:
    """A column of whole numbers may be saved as 1.0, or by NumPy as 1.000e+00."""
    if re.fullmatch(r"-?[0-9]{1,15}([.,]0+|(\.[0-9]+)?[eE]\+0[0-9])", value):
        number = float(value.replace(",", "."))
        return str(int(number)) if number.is_integer() else value
    return "" if value in _MISSING else " ".join(unicodedata.normalize("NFC", value).split())


def _listed(columns: list[Column]) -> str:
    return ", ".join(map(str, columns[:12])) + (" and more" if len(columns) > 12 else "")
