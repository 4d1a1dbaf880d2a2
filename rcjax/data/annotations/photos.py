"""Lists the photos of a data set without its masks, and finds the folders of their labels."""

import collections
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import as_path, is_remote, kind_of
from rcjax.data import layout
from rcjax.data.dataset import SPLIT_NAMES
from rcjax.data.files import Folder, find_images, no_images_error
from rcjax.data.tables.rows import read_text, read_yaml

_LABELS = {"mask", "masks", "label", "labels", "annotations", "segmentation", "gt"}
_LEVELS = 3  # Labels lie no further than this above their photo, as beside images/val/part1.

Splits = dict[str, list[str]]


def photos_in(root: Path) -> Splits:
    """Divides a folder's photos by the subfolders that they are in, at any depth."""
    found = {x.path: x.images for x in Folder(root).walk() if x.images}
    names = {path: path.relative_to(root).parts for path in found}
    splits = collections.defaultdict[str, list[str]](list)
    for path, parts in names.items():
        if all(_LABELS.isdisjoint(layout.words_of(part)) for part in parts):
            named = (layout.split_in(x) for x in parts if not layout.subject_of(x))
            splits[next(filter(None, named), "train")] += [
                x for x in found[path] if not is_named_as_mask(x)
            ]
    if not any(splits.values()):
        raise no_images_error(root)
    return with_training(splits)


def is_named_as_mask(file: str) -> bool:
    return as_path(file).stem.lower().endswith(("_mask", "-mask", ".mask"))


def photos_listed(file: Path) -> Splits:
    """Reads YOLO's data.yaml. Its paths are often those of the machine that it was written on."""
    content, splits = read_yaml(file), dict[str, list[str]]()
    content = content if isinstance(content, dict) else {}
    roots = [file.parent / str(content.get("path", "")), file.parent]
    for key in content.keys() & SPLIT_NAMES:
        for name in filter(
            None, content[key] if isinstance(content[key], list) else [content[key]]
        ):
            name = str(name).replace("\\", "/")
            places = [root / x for x in (name, name.removeprefix("../")) for root in roots]
            if place := next(filter(kind_of, places), None):
                splits.setdefault(SPLIT_NAMES[key], []).extend(_photos_at(place))
            elif SPLIT_NAMES[key] != "test":  # Data sets often come without theirs.
                raise RcjaxError(
                    f"{file} gives {name} as its {key}, and {places[0]} doesn't exist."
                )
    if not splits:
        raise RcjaxError(f"{file} is not YOLO's data.yaml, as it names no train or val photos.")
    return with_training(splits)


def _photos_at(place: Path) -> list[str]:
    if place.suffix.lower() != ".txt":
        return [x for photos in photos_in(place).values() for x in photos]
    lines = filter(None, map(str.strip, read_text(place).splitlines()))
    return find_images(place.parent / line.replace("\\", "/") for line in lines)


def with_training(splits: Splits) -> Splits:
    """A source always has a training split, even if that is its only one."""
    splits = {name: photos for name, photos in splits.items() if photos}
    return splits if "train" in splits else {"train": [x for some in splits.values() for x in some]}


def folders_above(folder: Path) -> list[Path]:
    """The folder itself, and the nearest that hold it."""
    folder = folder if is_remote(folder) else Path(os.path.abspath(folder))  # noqa: PTH100
    return [folder, *folder.parents][: 1 + _LEVELS]


def label_folders(photos: Path) -> Iterator[Folder]:
    """Where the labels of a folder's photos may be, as labels/val is for images/val."""
    own, *above = folders_above(photos)
    for inner, parent in zip([own, *above], above, strict=False):
        for sibling in Folder(parent).subfolders if os.access(parent, os.R_OK) else ():
            is_other_split = layout.split_in(sibling.name) not in (
                None,
                layout.split_in(inner.name),
            )
            path = sibling.path.joinpath(*own.relative_to(inner).parts)
            is_for_labels = not _LABELS.isdisjoint(layout.words_of(sibling.name))
            if is_for_labels and not is_other_split and kind_of(path) == "folder":
                yield Folder(path)
    yield Folder(own)


def by_folder(photos: Collection[str]) -> dict[Path, list[Path]]:
    folders = collections.defaultdict[Path, list[Path]](list)
    for path in map(as_path, photos):
        folders[path.parent].append(path)
    return folders
