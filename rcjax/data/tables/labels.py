"""Finds the labels among a table's columns."""

import logging
import re
import unicodedata
from collections.abc import Collection

from rcjax.core.errors import RcjaxError
from rcjax.data.tables.table import Table, is_label_heading

logger = logging.getLogger(__name__)

_MISSING = {"", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "?"}
_NUMBER = r"[-+]?[0-9]+([.,][0-9]*)?([eE][-+]?[0-9]+)?"
_BITS = {"": 0, "0": 0, "1": 1, "false": 0, "true": 1}
_FIX = 'To choose a column, give it the heading "label".'


class Column:
    """A table's column, with each cell in a standard spelling."""

    def __init__(self, table: Table, number: int) -> None:
        self.heading = " ".join(_tidy(table.headings[number]).split())
        self.title = repr(self.heading) if self.heading else f"column {number + 1}"
        tidied = {cell: _tidy(cell) for cell in {row.cell(number) for row in table.rows}}
        self.cells = [tidied[row.cell(number)] for row in table.rows]
        self.values = set(self.cells) - {""}
        self.is_numeric = all(re.fullmatch(_NUMBER, value) for value in self.values)


def label_columns(table: Table, expected: Collection[str] = ()) -> list[Column]:
    """The column of labels, or the one-hot columns, or none if the table only lists images.

    `expected` are the headings of the training labels. A test table often has every other column.
    """
    columns = [Column(table, number) for number in _candidates(table, expected)]
    columns = [column for column in columns if column.values and not _is_free_text(column)]
    likely = [column for column in columns if _could_be_labels(column, table)] or columns
    bits = [c for c in columns if c.heading and all(x.lower() in _BITS for x in c.values)]
    if len(bits) > 1:
        if rest := [column for column in likely if column not in bits]:
            raise RcjaxError(
                f"The labels in {table.path} could be the one-hot columns {_titles(bits)}, or "
                f"{_titles(rest)}. To choose the one-hot ones, delete the others. {_FIX}"
            )
        return bits
    likely = [column for column in likely if not any(_is_id_for(column, x) for x in likely)]
    if len(likely) > 1:
        raise RcjaxError(f"The labels in {table.path} could be any of {_titles(likely)}. {_FIX}")
    if likely and _is_measurement(likely[0]):
        raise RcjaxError(f"In {table.path}, {_titles(likely)} holds measurements. {_FIX}")
    if len(columns) > 1 and not is_label_heading(likely[0].heading):
        logger.warning("Taking %s of %s for the labels. %s", _titles(likely), table.path, _FIX)
    return likely


def labels_in(table: Table, columns: list[Column]) -> list[str]:
    """Each row's class, or "" if it has none."""
    labels = []
    for i, row in enumerate(table.rows):
        names = cells = [column.cells[i] for column in columns if column.cells[i]]
        if len(columns) > 1:
            names = [column.heading for column in columns if _BITS[column.cells[i].lower()]]
        where = f"line {row.line} of {table.path}"
        if cells and len(names) != 1:
            raise RcjaxError(
                f"On {where}, {len(names)} of {_titles(columns)} are marked. Mark one."
            )
        if names and "\n" in names[0]:
            raise RcjaxError(f"The label on {where} spans lines. Close its quote.")
        labels.append("".join(names))
    _check_spellings(table, set(labels))
    return labels


def _candidates(table: Table, expected: Collection[str]) -> list[int]:
    """The columns that the headings leave open."""
    headings = table.headings
    if not any(headings.values()):  # After Tiny ImageNet's label comes a bounding box.
        return list(headings)[: 1 if table.path.name == "val_annotations.txt" else None]
    return (
        [number for number in headings if headings[number].lower() in expected]
        or [number for number in headings if headings[number].lower() == "label"]
        or [number for number in headings if is_label_heading(headings[number])]
        or ([] if expected else list(headings))
    )


def _could_be_labels(column: Column, table: Table) -> bool:
    """Row numbers, constants and measurements are not labels."""
    is_index = any(table.headings.values()) and re.fullmatch(
        r"(?i)|index|unnamed.*", column.heading
    )
    return not is_index and len(set(column.cells)) > 1 and not _is_measurement(column)


def _is_free_text(column: Column) -> bool:
    """Whether every row differs, as captions and further ids do."""
    is_distinct = len(column.values) == len(column.cells) > 10
    return is_distinct and bool(column.heading) and not is_label_heading(column.heading)


def _is_measurement(column: Column) -> bool:
    is_varied = column.is_numeric and 2 * len(column.values) > len(column.cells)
    return is_varied and not all(value.lstrip("+-").isdigit() for value in column.values)


def _is_id_for(ids: Column, names: Column) -> bool:
    """Whether one column only numbers the names in another, as class_id does for class_name."""
    pairs = set(zip(ids.cells, names.cells, strict=True))
    is_one_to_one = len(pairs) == len(set(ids.cells)) == len(set(names.cells))
    return ids.is_numeric and not names.is_numeric and is_one_to_one


def _check_spellings(table: Table, names: set[str]) -> None:
    spellings: dict[str, str] = {}
    for name in sorted(names):
        # A sign at either end tells classes apart, as in AB+ and AB-.
        plain = re.sub(r"(?<=[^\W\d])[ _-]+(?=\w)", "", unicodedata.normalize("NFKC", name))
        other = spellings.setdefault(plain.casefold().rstrip("."), name)
        if other != name and (len(plain) > 1 or plain.isdigit()):
            raise RcjaxError(
                f"{table.path} has both {other!r} and {name!r}. If they are one class, spell them "
                "alike. If not, rename one."
            )


def _tidy(cell: str) -> str:
    """A column of whole numbers may be saved as 1.0, or by NumPy as 1.000e+00."""
    if re.fullmatch(r"-?[0-9]{1,15}([.,]0+|(\.[0-9]+)?[eE]\+0[0-9])", cell):
        number = float(cell.replace(",", "."))
        return str(int(number)) if number.is_integer() else cell
    return "" if cell in _MISSING else re.sub(r"[^\S\n]+", " ", unicodedata.normalize("NFC", cell))


def _titles(columns: list[Column]) -> str:
    return ", ".join(c.title for c in columns[:12]) + (" and more" if len(columns) > 12 else "")
