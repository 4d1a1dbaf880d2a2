"""Lists the photos of a data set without its masks, and finds the folders of their labels."""

import collections
import os
import re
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
    """Divides a folder's photos by the subfolders that they are in, at any depth.

    A name alone makes no mask, or photos of people in masks would be left out. It needs its photo.
    """
    found = {x.path.relative_to(root).parts: x.images for x in Folder(root).walk() if x.images}
    suspects = {parts for parts in found if any(map(_is_for_labels, parts))}
    others = (x for parts in found.keys() - suspects for x in found[parts])
    photos = {name for x in map(as_path, others) for name in (x.name, x.stem)}
    splits = collections.defaultdict[str, list[str]](list)
    for parts, files in found.items():
        stems = [as_path(x).stem for x in files]
        has_photo = [
            photo_of(x) in photos and (parts in suspects or photo_of(x) != x) for x in stems
        ]
        if parts not in suspects or sum(has_photo) <= len(files) / 2:
            named = (layout.split_in(x) for x in parts if not layout.subject_of(x))
            kept = (x for x, is_mask in zip(files, has_photo, strict=True) if not is_mask)
            splits[next(filter(None, named), "train")] += kept
    if not splits:
        raise no_images_error(root)
    return with_training(splits)


def photo_of(mask: str) -> str:
    """The name of a mask's photo, from its own without the extension."""
    return re.sub(r"(?i)[-_.]mask$", "", mask)


def _is_for_labels(name: str) -> bool:
    return not _LABELS.isdisjoint(layout.words_of(name))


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
            # Beside images/ and labels/, a folder such as field/ has other photos.
            is_theirs = layout.subject_of(inner.name) <= layout.subject_of(sibling.name)
            if _is_for_labels(sibling.name) and is_theirs and not is_other_split and kind_of(path):
                yield Folder(path)
    yield Folder(own)


def by_folder(photos: Collection[str]) -> dict[Path, list[Path]]:
    folders = collections.defaultdict[Path, list[Path]](list)
    for path in map(as_path, photos):
        folders[path.parent].append(path)
    return folders
