"""From the way that a table names an image to its file."""

import functools
import re
import unicodedata
from collections.abc import Callable

from rcjax.data.files import Folder, has_image_suffix
from rcjax.data.layout import named_splits, split_in, subject_of

_WHOLE_NUMBER = re.compile(r"0*([0-9]+?)(?:[.,]0+)?")


class ImageIndex:
    """The images under a folder, by name, by id, or by a path that may start anywhere."""

    def __init__(self, root: Folder) -> None:
        self._split: dict[Folder, str | None] = {root: None}
        self._at: dict[tuple[str, ...], Folder] = {}
        self._ending: dict[tuple[str, ...], list[Folder]] = {}
        parts: dict[Folder, tuple[str, ...]] = {root: ()}
        for folder in root.walk():
            named = {} if self._split[folder] else named_splits(folder)
            for inner in folder.subfolders:
                self._split[inner] = named.get(inner, self._split[folder])
                parts[inner] = (*parts[folder], _plain(inner.name).casefold())
            if folder.images:
                self._at[parts[folder]] = folder
                for start in range(len(parts[folder]) + 1):
                    self._ending.setdefault(parts[folder][start:], []).append(folder)
        self._names = functools.cache(_Names)
        self._places = functools.cache(self._places_for)
        self._narrowed = functools.cache(self._narrow)

    def find(self, cell: str, split: str | None) -> list[str]:
        """The files that a cell may mean. `split` settles a name that several splits have."""
        folder, _, name = _plain(cell).replace("\\", "/").rpartition("/")
        for names in self._places(folder, split):
            if found := names.find(name):
                return found
        return []

    def splits(self) -> dict[str, str]:
        """The split of each image that is in a split's folder."""
        return {x: s for f in self._ending.get((), ()) if (s := self._split[f]) for x in f.images}

    def _places_for(self, folder: str, split: str | None) -> list["_Names"]:
        written = [part for part in folder.split("/") if part not in ("", ".", "..")]
        parts = tuple(part.casefold() for part in written)
        exact = [self._names((self._at[parts],))] if parts in self._at else []
        if parts and exact:
            return exact
        if parts and all(map(str.isdigit, parts)) and parts[-1:] not in self._ending:
            return []  # A date, such as 2024/01/02.
        stated = [s for part in written if (s := split_in(part)) and not subject_of(part)]
        ending = next((parts[i:] for i in range(len(parts)) if parts[i:] in self._ending), ())
        return [*exact, self._narrowed(ending, stated[-1] if stated else split, bool(stated))]

    def _narrow(self, ending: tuple[str, ...], split: str | None, is_stated: bool) -> "_Names":
        folders = self._ending.get(ending, [])
        if is_stated:
            return self._names(tuple(f for f in folders if self._split[f] in (split, None)))
        present = {self._split[folder] for folder in folders}
        best = next((s for s in (split or "train", None, "train") if s in present), None)
        own = self._names(tuple(f for f in folders if self._split[f] == best))
        # Where each split numbers its files afresh, a missing file must not be found in another.
        rest = (image for f in folders if self._split[f] != best for image in f.images)
        if any(own.find(_name(image)) for image in rest):
            return own
        return self._names(tuple(folders))


class _Names:
    """The images of some folders, by the name, else the name less its extension, else loosely."""

    def __init__(self, folders: tuple[Folder, ...]) -> None:
        self._folders = folders
        self._by = functools.cache(self._index)

    def find(self, name: str) -> list[str]:
        return (
            self._by(str).get(name)
            or self._by(_stem).get(name)
            or self._by(_loosely).get(_loosely(name), [])
        )

    def _index(self, spell: Callable[[str], str]) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for folder in self._folders:
            for image in folder.images:
                index.setdefault(spell(_name(image)), []).append(image)
        return index


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _name(image: str) -> str:
    return _plain(image.rpartition("/")[2])


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if has_image_suffix(name) else name


def _loosely(name: str) -> str:
    """Images get converted, and spreadsheets turn the id 007 into 7 or 7.0."""
    stem = _stem(name).casefold()
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(stem)) else stem
