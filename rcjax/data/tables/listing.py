"""The class and the split of each image, gathered from one table or more."""

from pathlib import Path
from typing import NamedTuple

from rcjax.core.errors import RcjaxError
from rcjax.data.layout import split_in
from rcjax.data.tables.table import Table

FilesByClass = dict[str, list[str]]


class Claim(NamedTuple):
    """An image's class or split, and the line that gave it."""

    value: str
    line: int
    path: Path


class Listing:
    """Refuses tables that contradict themselves or each other."""

    def __init__(self) -> None:
        self.classes: dict[str, Claim] = {}
        self.splits: dict[str, Claim] = {}

    def add(self, table: Table, labels: list[str], folder_splits: dict[str, str]) -> None:
        """Adds all of a table, or raises and adds nothing."""
        named = split_in(table.path.stem) or ""
        splits = [  # A train.csv may cover the folder val/ as well.
            split or (folder_splits.get(file, named) if named == "train" else named)
            for file, split in zip(table.files, table.splits, strict=True)
        ]
        classes = _merged(self.classes, table, labels, "class")
        self.classes, self.splits = classes, _merged(self.splits, table, splits, "split")

    def by_split(self, folder_splits: dict[str, str]) -> dict[str, FilesByClass]:
        """The labelled files. Where no table gives a file's split, its folder does."""
        listed: dict[str, FilesByClass] = {}
        for file, (label, _, _) in sorted(self.classes.items()):
            split = (
                self.splits[file].value if file in self.splits else folder_splits.get(file, "train")
            )
            listed.setdefault(split, {}).setdefault(label, []).append(file)
        return listed


def _merged(
    known: dict[str, Claim], table: Table, values: list[str], what: str
) -> dict[str, Claim]:
    claims = dict(known)
    for file, value, row in zip(table.files, values, table.rows, strict=True):
        if value and claims.setdefault(file, Claim(value, row.line, table.path)).value != value:
            first, line, path = claims[file]
            raise RcjaxError(
                f"Line {row.line} of {table.path} gives {file} the {what} {value!r}, but line "
                f"{line} of {path.name} gives it {first!r}. Remove one of them."
            )
    return claims
