"""Reads the names of a model's classes from its training folder, or from a list in a file."""

import collections
import csv
import json
import logging
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import kind_of
from rcjax.data import layout
from rcjax.data.files import Folder, has_image_suffix
from rcjax.data.tables.rows import read_rows, read_text

logger = logging.getLogger(__name__)

_MAX_BYTES = 2**26
_HEADING = re.compile(
    r"(?i)((class|label|category|display)[ _]?)?(name|label)s?|class(es)?|category"
)
_INDEX = re.compile(r"(?i).*(id|idx|index|number|no\.?|label|class|target|#)|\W*")
_NUMBERED = re.compile(r"(\d+)(?:\s*[:,;]\s*|\.?\s+)(.+)")


def read_classes(path: Path) -> list[str]:
    """In the order of the logits."""
    if not (kind := kind_of(path)):
        raise RcjaxError(f"{path} does not exist. Give the training folder, or a file of names.")
    if kind == "file" and path.stat().st_size > _MAX_BYTES:
        raise RcjaxError(f"{path} is over 64 MB, so it is not a list of classes.")
    if path.suffix.lower() in (".yaml", ".yml"):
        raise RcjaxError(f"{path} is YAML. Give the names as JSON, or one on each line.")
    readers = {".json": _from_json, ".csv": _from_table, ".tsv": _from_table}
    names = (_from_folder if kind == "folder" else readers.get(path.suffix.lower(), _from_lines))(
        path
    )
    if not names:
        raise RcjaxError(f"{path} names no classes. Give a subfolder, or a line, for each.")
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        logger.warning("%s names %r more than once. Is it the list of classes?", path, repeated[0])
    return [unicodedata.normalize("NFC", name) for name in names]


def _from_folder(path: Path) -> list[str]:
    """Sorted as text, as torchvision's ImageFolder and Keras sort them: 0, 1, 10, 11, 2."""
    folder = Folder(path)
    training = [part for part, split in layout.named_splits(folder).items() if split == "train"]
    return [subfolder.name for subfolder in (training[0] if training else folder).subfolders]


def _from_lines(path: Path) -> list[str]:
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if len(lines) == 1:
        return [name.strip() for name in next(csv.reader(lines, skipinitialspace=True))]
    numbered = [_NUMBERED.fullmatch(line) for line in lines]
    pairs = [(found[1], found[2]) for found in numbered if found]
    is_numbered = len(pairs) == len(lines) and _count_up([number for number, _ in pairs])
    return _by_index(pairs, path) if is_numbered else lines


def _from_table(path: Path) -> list[str]:
    """One row or one column of names, with or without a heading and a column of indices."""
    rows = [row.cells for row in read_rows(path)]
    header = next((i for i, row in enumerate(rows[:10]) if any(map(_HEADING.fullmatch, row))), None)
    if len(rows) < 2:
        return [cell for row in rows for cell in row if cell and header is None]
    if header is None and any(
        _count_up([row[i] for row in rows[1:] if row[i:]]) and not rows[0][i].isdecimal()
        for i in range(len(rows[0]))
    ):
        header = 0
    body = rows if header is None else rows[header + 1 :]
    width = max(map(len, body), default=0)
    columns = {i: [row[i] if i < len(row) else "" for row in body] for i in range(width)}
    headings = dict(enumerate(() if header is None else rows[header]))
    columns = {i: cells for i, cells in columns.items() if any(cells) or headings.get(i)}
    counting = [i for i, cells in columns.items() if _count_up(cells) and len(columns) > 1]
    index = next((i for i in counting if _INDEX.fullmatch(headings.get(i, ""))), None)
    others = [i for i in columns if i != index]
    if header is not None and len(others) > 1:
        others = [
            i for i in others if i < len(rows[header]) and _HEADING.fullmatch(rows[header][i])
        ]
    if len(others) != 1 or not all(names := columns[others[0]]):
        raise RcjaxError(
            f"Can't tell which column of {path} names the classes. Give one column, with a name in "
            "each row, and if you like another that counts them from 0."
        )
    if any(has_image_suffix(cell) for row in body for cell in row):
        raise RcjaxError(
            f"{path} labels pictures. Give a list with each class once, in the order of the logits."
        )
    return (
        names if index is None else _by_index(list(zip(columns[index], names, strict=True)), path)
    )


def _from_json(path: Path) -> list[str]:
    """A list, names by index, or indices by name as in ImageFolder's `class_to_idx`."""
    try:
        content: Any = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise RcjaxError(f"{path} is not valid JSON: {error}.") from error
    for key in ("id2label", "class_to_idx", "label_names", "classes", "labels", "names"):
        if isinstance(content, dict) and isinstance(content.get(key), dict | list):
            content = content[key]
    if isinstance(content, list) and all(isinstance(name, str | int) for name in content):
        return list(map(str, content))
    if isinstance(content, dict) and all(isinstance(index, int) for index in content.values()):
        return _by_index([(str(index), name) for name, index in content.items()], path)
    if isinstance(content, dict):
        # Keras's ImageNet index has a WordNet id and a word for each class.
        pairs = [(i, x[0] if isinstance(x, list) and x else x) for i, x in content.items()]
        if all(isinstance(name, str) for _, name in pairs):
            return _by_index(pairs, path)
    raise RcjaxError(f"{path} must hold a list of names, or each name with its index.")


def _count_up(numbers: Sequence[str]) -> bool:
    """Whether they are 0 or 1 and the numbers that follow, in any order."""
    found = sorted(int(number) for number in numbers if re.fullmatch(r"\d{1,9}", number))
    return found in ([*range(len(numbers))], [*range(1, len(numbers) + 1)])


def _by_index(pairs: Sequence[tuple[str, str]], path: Path) -> list[str]:
    if not _count_up([index for index, _ in pairs]):
        raise RcjaxError(f"The indices in {path} must count from 0 or 1, with no gap or repeat.")
    return [name for _, name in sorted(pairs, key=lambda pair: int(pair[0]))]
