"""Reads the names of a model's classes from its training folder, or from a list in a file."""

import ast
import collections
import csv
import json
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import kind_of
from rcjax.data import layout
from rcjax.data.annotations.coco import categories_of
from rcjax.data.files import Folder, has_image_suffix
from rcjax.data.tables.rows import read_rows, read_text, read_yaml

_MAX_BYTES = 2**26
_LEAST_DISTINCT = 0.8  # A few names may repeat: ImageNet has two cranes.
_HEADING = re.compile(
    r"(?i)((class|label|category|display)[ _]?)?(name|label)s?|class(es)?|category"
)
_INDEX = re.compile(r"(?i).*(id|idx|index|num(ber)?|no\.?|label|class|target|code|encoded|#)|\W*")
_NUMBER = r"(?P<number>\d{1,9})(?:\.0+)?"
_NUMBERED = (
    re.compile(rf"{_NUMBER}(?:(?P<mark>\s*[:,;=|)\t]|\.\s|\s+-\s)|\s)\s*(?P<name>.+)"),
    re.compile(rf"(?P<name>.+?)(?:(?P<mark>\s*[:,;=|\t]|\s+-\s)|\s)\s*{_NUMBER}"),
)
_PRINTED = re.compile(r"(?s)\s*(?:\w+\s*=\s*)?((?:\w+\((?=[\[{])|[\[{(]).*[]})])\s*")
_STRING = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(\s*(?=['"]))?""")


def read_classes(path: Path) -> list[str]:
    """Reads the names of the classes, in the order of the logits."""
    if not (kind := kind_of(path)):
        raise RcjaxError(f"{path} does not exist. Give the training folder, or a file of names.")
    if kind == "file" and path.stat().st_size > _MAX_BYTES:
        raise RcjaxError(f"{path} is over 64 MB, so it is not a list of classes.")
    names = _from_folder(path) if kind == "folder" else _from_file(path)
    if not names:
        raise RcjaxError(f"{path} names no classes. Give a subfolder, or a line, for each.")
    if len(set(names)) < _LEAST_DISTINCT * len(names):
        name, count = collections.Counter(names).most_common(1)[0]
        raise RcjaxError(f"{path} names {name!r} {count} times. Give each class its own name.")
    return [unicodedata.normalize("NFC", name) for name in names]


def _from_folder(path: Path) -> list[str]:
    """Lists the subfolders in the order of ImageFolder and Keras, as text: 0, 1, 10, 11, 2."""
    folder = Folder(path)
    training = [part for part, split in layout.named_splits(folder).items() if split == "train"]
    return [subfolder.name for subfolder in (training[0] if training else folder).subfolders]


def _from_file(path: Path) -> list[str]:
    text, suffix = read_text(path), path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return _from_yaml(read_yaml(path), path)
    if (printed := _PRINTED.fullmatch(text)) or suffix == ".json":
        return _from_literal(_parsed(printed[1] if printed else text, path), path)
    if suffix in (".csv", ".tsv"):
        return _from_table(path)
    if item := re.match(r"""\s*(\d+\s*:\s*)?['"]""", text):  # Copied from between the brackets.
        return _from_literal(_parsed(f"{{{text}}}" if item[1] else f"[{text}]", path), path)
    return _from_lines([line.strip() for line in text.splitlines() if line.strip()], path)


def _from_yaml(content: Any, path: Path) -> list[str]:
    """YOLO's label files use the indices as they are, so those can't start from 1."""
    names = content.get("names") if isinstance(content, dict) else None
    if isinstance(names, dict) and "1" in names and "0" not in names:
        raise RcjaxError(f"The names in {path} must be numbered from 0, as YOLO's classes are.")
    return _from_literal(content, path)


def _from_lines(lines: list[str], path: Path) -> list[str]:
    if len(lines) == 1:
        return [name.strip() for name in next(csv.reader(lines, skipinitialspace=True))]
    for pattern in _NUMBERED:
        found = [match for line in lines if (match := pattern.fullmatch(line))]
        numbers, names = [each["number"] for each in found], [each["name"] for each in found]
        # In "1 star" and "2 stars", the number is what tells the names apart.
        if len(found) < len(lines) or len({name.lower().rstrip("es") for name in names}) < 2:
            continue
        if all(each["mark"] for each in found):
            return _by_index(numbers, names, path)
        if _count_up(numbers):
            if min(map(int, numbers)):
                raise RcjaxError(
                    f"Can't tell whether the number in {lines[0]!r} of {path} is an index or part "
                    f"of the name. Write an index as `{numbers[0]}: {names[0]}`, or else give the "
                    "names as a JSON list."
                )
            return _by_index(numbers, names, path)
    return lines


def _from_table(path: Path) -> list[str]:
    """Reads one row or column of names, with or without a heading and a column of indices."""
    rows = [row.cells for row in read_rows(path)]
    header = next((i for i, row in enumerate(rows[:10]) if any(map(_HEADING.fullmatch, row))), None)
    if len(rows) < 2:
        return [cell for row in rows for cell in row if cell and header is None]
    if header is None and any(
        _count_up([row[i] for row in rows[1:] if row[i:]]) and _whole(rows[0][i]) is None
        for i in range(len(rows[0]))
    ):
        header = 0
    body = rows if header is None else rows[header + 1 :]
    if any(has_image_suffix(cell) for row in body for cell in row):
        raise RcjaxError(
            f"{path} labels pictures. Give a list with each class once, in the order of the logits."
        )
    width = max(map(len, body), default=0)
    columns = {i: [row[i] if i < len(row) else "" for row in body] for i in range(width)}
    headings = collections.defaultdict(str, enumerate(() if header is None else rows[header]))
    columns = {i: cells for i, cells in columns.items() if any(cells) or headings[i]}
    index = _index_column(columns, headings, path) if len(columns) > 1 else None
    others = [i for i in columns if i != index]
    if len(others) > 1:
        others = [i for i in others if _HEADING.fullmatch(headings[i])]
    if len(others) != 1 or not all(names := columns[others[0]]):
        raise RcjaxError(
            f"Can't tell which column of {path} names the classes. Give one column, with a name in "
            "each row, and if you like another that counts them from 0."
        )
    if index is None:
        return _from_lines(names, path) if len(columns) == 1 < len(names) else names
    return _by_index(columns[index], names, path)


def _index_column(
    columns: dict[int, list[str]], headings: dict[int, str], path: Path
) -> int | None:
    """Finds the column of indices. If several number the rows, they must give the same order."""
    numeric = [i for i, cells in columns.items() if any(_whole(x) is not None for x in cells)]
    orders = {i: _order(columns[i]) for i in numeric if _count_up(columns[i])}
    as_listed = sorted(next(iter(orders.values()), []))
    # pandas and spreadsheets number the rows in a column without a heading.
    orders = {i: x for i, x in orders.items() if headings[i] or x != as_listed} or orders
    candidates = [i for i in orders or numeric if _INDEX.fullmatch(headings[i])]
    index = min(candidates, key=lambda i: bool(_HEADING.fullmatch(headings[i])), default=None)
    for i, order in orders.items():
        if order != (as_listed if index is None else orders[index]):
            raise RcjaxError(
                f"Can't tell whether the column {headings[i] or i + 1!r} of {path} gives the order "
                "of the logits. If it does, make it the only column of numbers and name it "
                "`index`. If not, delete it."
            )
    return next(iter(orders), None) if index is None else index


def _from_literal(content: Any, path: Path) -> list[str]:
    """Reads a list, names by index, or indices by name as in ImageFolder's `class_to_idx`."""
    if isinstance(content, dict) and "categories" in content:
        return list(categories_of(content, path).values())
    for key in ("id2label", "class_to_idx", "label_names", "classes", "labels", "names"):
        if isinstance(content, dict) and isinstance(content.get(key), dict | list):
            content = content[key]
    if isinstance(content, list | tuple) and all(isinstance(name, str | int) for name in content):
        return list(map(str, content))
    if isinstance(content, dict):
        keys = list(content)
        # Keras's ImageNet index has a WordNet id and a word for each class.
        values = [x[0] if isinstance(x, list) and x else x for x in content.values()]
        for indices, names in ((keys, values), (values, keys)):
            if all(isinstance(x, str) for x in names) and None not in map(_whole, indices):
                return _by_index(indices, names, path)
    raise RcjaxError(f"{path} must hold a list of names, or each name with its index.")


def _parsed(text: str, path: Path) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = error
    # NumPy prints no commas, and Python would join the names.
    separated = _STRING.sub(lambda found: found[1] + "," * (found[2] is not None), text)
    try:
        return ast.literal_eval(separated)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise RcjaxError(
            f"{path} is not valid JSON ({cause}), nor a plain Python list or dict. Give one of "
            "those, or a name on each line."
        ) from cause


def _whole(number: Any) -> int | None:
    found = re.fullmatch(_NUMBER, str(number))
    return int(found["number"]) if found else None


def _order(numbers: Sequence[Any]) -> list[int]:
    return sorted(range(len(numbers)), key=lambda row: float(numbers[row]))


def _count_up(numbers: Sequence[Any]) -> bool:
    """Whether they are 0 or 1 and the numbers that follow, in any order."""
    found = set(map(_whole, numbers))
    return any(found == {*range(first, first + len(numbers))} for first in (0, 1))


def _by_index(indices: Sequence[Any], names: Sequence[str], path: Path) -> list[str]:
    if not _count_up(indices):
        raise RcjaxError(
            f"The indices in {path} must count from 0 or 1, with no gap or repeat. If they aren't "
            "those of the logits, give only the names, in the order of the logits."
        )
    return [names[row] for row in _order(indices)]
