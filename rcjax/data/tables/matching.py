"""Finds the image file that a table's cell names."""

import functools
import re
import unicodedata

from rcjax.data.files import Folder, has_image_suffix
from rcjax.data.layout import named_splits, split_in, subject_of


class ImageIndex:
    """The images under a folder, by name, by id, or by a path that may start anywhere.

    Attributes:
      splits: the split of each image that is in a split's folder.
    """

    def __init__(self, root: Folder) -> None:
        self.splits: dict[str, str] = {}
        self._images_at: dict[str, list[str]] = {}
        self._images_ending: dict[str, list[str]] = {"": []}
        for folder in root.walk():
            for inner, split in named_splits(folder).items():
                self.splits |= {x: split for x in inner.all_images() if x not in self.splits}
            if folder.images:
                endings = _endings("/".join(folder.path.parts[len(root.path.parts) :]))
                self._images_at[endings[0]] = folder.images
                for ending in endings:
                    self._images_ending.setdefault(ending, []).extend(folder.images)
        self._by_id = functools.cache(self._index)
        self._for_folder = functools.cache(self._index_for)

    def find(self, cell: str, split: str | None) -> list[str]:
        """The files that a cell may mean. `split` settles a name that several splits have."""
        folder, _, name = _normal(cell).rpartition("/")
        found = self._for_folder(folder, split).get(_id_of(name), [])
        return [file for file in found if name in (_name(file), _stem(_name(file)))] or found

    def _index_for(self, folder: str, split: str | None) -> dict[str, list[str]]:
        ending = next(ending for ending in _endings(folder) if ending in self._images_ending)
        stated = [split_in(part) for part in folder.split("/") if not subject_of(part)]
        return self._by_id(ending, next(filter(None, reversed(stated)), split))

    def _index(self, ending: str, split: str | None) -> dict[str, list[str]]:
        images = self._images_ending[ending]
        present = {self.splits.get(image) for image in images}
        best = next((each for each in (split or "train", None, "train") if each in present), None)
        own = _by_id([image for image in images if self.splits.get(image) == best])
        others = _by_id([image for image in images if self.splits.get(image) != best])
        # Where each split numbers its files afresh, a missing file must not be found in another.
        found = own if own.keys() & others.keys() else own | others
        return found | _by_id(self._images_at.get(ending, []))


def _by_id(images: list[str]) -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for image in images:
        index.setdefault(_id_of(_name(image)), []).append(image)
    return index


def _endings(folder: str) -> list[str]:
    """The tails of a path, from the whole of it down to the empty one."""
    parts = [part for part in _normal(folder).casefold().split("/") if part.strip(".")]
    return ["/".join(parts[start:]) for start in range(len(parts) + 1)]


def _normal(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def _name(image: str) -> str:
    return _normal(image).rpartition("/")[2]


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if has_image_suffix(name) else name


def _id_of(name: str) -> str:
    """Images get converted, and spreadsheets turn the id 007 into 7 or 7.0."""
    stem = _stem(name).casefold()
    return number[1] if (number := re.fullmatch(r"0*([0-9]+?)(?:[.,]0+)?", stem)) else stem
