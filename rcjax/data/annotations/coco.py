"""COCO's labels: one JSON file for all the photos."""

import collections
import functools
import json
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import msgspec
import numpy as np

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import as_path, kind_of
from rcjax.core.sizes import Size
from rcjax.data import layout
from rcjax.data.annotations.annotations import Annotations, has_proportions
from rcjax.data.annotations.photos import by_folder, folders_above, photos_in
from rcjax.data.files import Folder
from rcjax.data.regions import Boxes
from rcjax.data.tables.rows import read_text

_NAMES = {"annotations", "annotation", "coco", "instances", "labels", "result"}
_OTHER_TASKS = {"captions", "keypoints", "panoptic", "stuff", "info"}

_MOST = 1e9  # Keeps out NaN and infinity, which Python writes in JSON.
_Side = Annotated[float, msgspec.Meta(gt=0, le=_MOST)]
_Length = Annotated[float, msgspec.Meta(ge=0, le=_MOST)]
_Place = Annotated[float, msgspec.Meta(ge=-_MOST, le=_MOST)]


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: _Side
    height: _Side


class _Object(msgspec.Struct):
    image_id: int | str
    category_id: int
    bbox: tuple[_Place, _Place, _Length, _Length]
    iscrowd: int | bool = 0


class _Category(msgspec.Struct):
    id: int
    name: str


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Object]
    categories: list[_Category]


def categories_of(content: Any, path: Path) -> dict[int, str]:
    """The names by their ids, in order."""
    try:
        categories = msgspec.convert(content["categories"], list[_Category], strict=False)
    except msgspec.ValidationError as error:
        raise RcjaxError(f"The categories in {path} are malformed: {error}.") from None
    return dict(sorted((x.id, x.name) for x in categories))


def photos_of(file: Path) -> list[str]:
    """Those that it labels. They are in its folder or, if that is "annotations", beside it."""
    listed, folder = [x.file_name for x in _read(file).images], file.absolute().parent
    if all(kind_of(as_path(x)) == "file" for x in listed):
        return listed
    splits = photos_in(folder.parent if folder.name.lower() in _NAMES else file.parent)
    photos = splits.get(layout.split_in(file.stem) or "") or [x for y in splits.values() for x in y]
    if not (found := list(_matched(listed, photos))):
        raise RcjaxError(f"None of the photos in {file} is near it. Put it in their folder.")
    return found


def find_files(photos: Collection[str]) -> Iterator[Path]:
    """The files near the photos that are named as COCO's labels are, and not for another split."""
    for folder in by_folder(photos):
        above = folders_above(folder)
        split = next(filter(None, (layout.split_in(x.name) for x in above[:2])), None)
        # Further up, a file may be about other photos with the same names.
        is_inner = split or not layout.subject_of(above[0].name)
        for place in (
            x / inner for x in above[: 3 if is_inner else 1] for inner in ("", "annotations")
        ):
            for file in Folder(place).files(".json") if kind_of(place) == "folder" else ():
                words = {*layout.words_of(file.stem), place.name}
                is_named = words & _NAMES or layout.split_in(file.stem)
                is_for_split = not split or layout.split_in(file.stem) in (None, split)
                if is_named and is_for_split and not words & _OTHER_TASKS:
                    yield file


def read_labels(photos: Collection[str], file: Path) -> Annotations:
    """Of those photos that the file lists."""
    content = _read(file)
    names = {x.id: x.name for x in content.categories}
    objects: dict[int | str, list[_Object]] = {image.id: [] for image in content.images}
    for place, each in enumerate(content.annotations):
        for key, known in ("image_id", objects), ("category_id", names):
            if getattr(each, key) not in known:
                raise RcjaxError(
                    f"{file} is malformed: the {key} at `$.annotations[{place}]` is not listed."
                )
        objects[each.image_id].append(each)
    numbers = {x: number for number, x in enumerate(sorted(names))}  # Ids may have gaps.
    used = sorted({each.category_id for each in content.annotations})

    def label(image: _Image, photo: Size) -> Boxes:
        if not has_proportions(Size(round(image.height), round(image.width)), photo):
            raise RcjaxError(
                f"{file} gives {image.file_name} a width of {image.width:g} and a height of "
                f"{image.height:g}, but a viewer shows it with {photo.width} and {photo.height}. "
                "Was it cut or turned since it was labelled, perhaps by its EXIF orientation?"
            )
        own = objects[image.id]
        corner, size = np.split(np.reshape([x.bbox for x in own], (-1, 4)), 2, axis=1)
        corners = np.hstack([corner, corner + size]) / (2 * [image.width, image.height])
        return Boxes.of(corners, [numbers[x.category_id] for x in own], 1, [x.iscrowd for x in own])

    matched = _matched([x.file_name for x in content.images], photos)
    labels = {x: functools.partial(label, content.images[row]) for x, row in matched.items()}
    return Annotations(str(file), labels, {numbers[x]: names[x] for x in used})


def _read(file: Path) -> _File:
    try:
        return msgspec.convert(json.loads(read_text(file)), _File, strict=False)
    except json.JSONDecodeError as error:
        raise RcjaxError(f"Line {error.lineno} of {file} is malformed: {error.msg}.") from None
    except msgspec.ValidationError as error:
        raise RcjaxError(f"{file} is not in COCO's layout: {error}.") from None


def _matched(listed: list[str], photos: Collection[str]) -> dict[str, int]:
    """Each photo's place in the list: that of the one path which ends most like its own."""
    ends = [PurePosixPath(x.replace("\\", "/")).parts[::-1] for x in listed]
    by_name, found = collections.defaultdict[str, list[int]](list), dict[str, int]()
    for row, parts in enumerate(ends):
        by_name["".join(parts[:1])].append(row)
    for photo in photos:
        own = as_path(photo).parts[::-1]
        rows = by_name[own[0]]
        rows = [x for x in rows if ends[x][: len(own)] == own[: len(ends[x])]] or rows
        if len(rows) > 1:
            raise RcjaxError(f"The labels list {own[0]} twice. Give each photo its own file_name.")
        found |= {photo: rows[0]} if rows else {}
    return found
