"""Matches the files of two folders, which show the same pictures before and after a change."""

import hashlib
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rcjax.changes.change import Change
from rcjax.core.errors import RcjaxError
from rcjax.core.paths import PathLike, as_path
from rcjax.data.files import find_images
from rcjax.data.inputs import dataset_of
from rcjax.data.streaming import SkippedImages
from rcjax.evaluation.digests import digests_of

PAIRED = "paired"  # The name of the change that two folders show.


class _Paired(Change):
    def describe(self) -> str:
        return "the change in your pairs"


PAIRED_CHANGE: Change = _Paired(PAIRED)


class FilePair(NamedTuple):
    before: str
    after: str


def is_paired(change: Change) -> bool:
    return PAIRED_CHANGE in (change, *change.parts)


def check_two_folders(pairs: Any) -> None:
    if pairs and (isinstance(pairs, str | os.PathLike) or len(pairs) != 2):
        raise RcjaxError("Give the pairs as two folders: pairs=(before, after).")


def digest_of_pairs(pairs: Sequence[FilePair], skipped: SkippedImages | None = None) -> str:
    """One digest of all their pixels, by which an audit knows that pairs are unchanged."""
    files = dataset_of([file for pair in pairs for file in pair], exif=True)
    digests = digests_of(files, range(files.size), skipped or SkippedImages())
    return hashlib.sha256("".join(digests.values()).encode()).hexdigest()


def match_pairs(before: PathLike, after: PathLike) -> list[FilePair]:
    """Pairs the images of two folders by their paths within them, whatever their extensions."""
    folders = [as_path(folder) for folder in (before, after)]
    first, second = map(_by_stem, folders)
    if folders[0].resolve() == folders[1].resolve():
        raise RcjaxError(f"The pairs need two folders, but both are {before}.")
    if unmatched := sorted(first.keys() ^ second.keys()):
        files = ", ".join((first | second)[key] for key in unmatched[:3])
        raise RcjaxError(
            f"{len(unmatched)} of the images in {before} and {after} have no partner of the same "
            f"name in the other folder, such as {files}. Add the partners, or remove those images."
        )
    return [FilePair(first[key], second[key]) for key in sorted(first)]


def _by_stem(folder: Path) -> dict[str, str]:
    if folder.is_file():
        raise RcjaxError(f"{folder} is a file. The pairs are given as two folders.")
    files: dict[str, str] = {}
    for file in find_images([folder]):
        relative = Path(file).relative_to(str(folder)).with_suffix("")
        stem = unicodedata.normalize("NFC", str(relative))  # macOS spells accents differently.
        if files.setdefault(stem, file) != file:
            raise RcjaxError(f"{files[stem]} and {file} would have the same partner. Rename one.")
    return files
