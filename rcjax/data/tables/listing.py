"""What several tables say together, and where they contradict each other."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from rcjax.core.errors import RcjaxError
from rcjax.data.layout import split_in
from rcjax.data.tables.table import Table

FilesByClass = dict[str, list[str]]


class _Claim(NamedTuple):
    """What a line of a table says of an image: its class, or its split."""

    value: str
    path: Path
    line: int


class Listing:
    """The class and the split of each image, from one table or more."""

    def __init__(self) -> None:
        self.classes: dict[str, _Claim] = {}
        self.splits: dict[str, _Claim] = {}
        self.tables: list[Table] = []

    def add(self, table: Table, names: list[str]) -> None:
        """Adds all of a table, or nothing if it is at odds with itself or with the others."""
        default = split_in(table.path.stem)
        classes = _claims(table, names, self.classes, "class")
        self.splits |= _claims(
            table, [s or default or "" for s in table.splits], self.splits, "split"
        )
        self.classes |= classes
        self.tables.append(table)

    def by_split(
        self, folder_splits: dict[str, str], files: Collection[str]
    ) -> dict[str, FilesByClass]:
        stated = {x for t in self.tables for x, s in zip(t.files, t.splits, strict=True) if s}
        listed: dict[str, FilesByClass] = {}
        for file in sorted(files):
            split = self.splits[file].value if file in self.splits else "train"
            if split == "train" and file not in stated:  # A train.csv may cover val/ as well.
                split = folder_splits.get(file, split)
            name = self.classes[file].value if file in self.classes else ""
            listed.setdefault(split, {}).setdefault(name, []).append(file)
        return listed


def _claims(
    table: Table, values: list[str], known: dict[str, _Claim], what: str
) -> dict[str, _Claim]:
    claims: dict[str, _Claim] = {}
    for file, value, line in zip(table.files, values, table.lines, strict=True):
        if value:
            first = known.get(file) or claims.setdefault(file, _Claim(value, table.path, line))
            if first.value != value:
                where = "" if first.path == table.path else f" of {first.path}"
                raise RcjaxError(
                    f"Line {line} of {table.path} gives {file} the {what} {value!r}, but line "
                    f"{first.line}{where} gives it {first.value!r}. Remove one of them."
                )
    return claims
