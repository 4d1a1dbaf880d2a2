"""YOLO's labels: a text file for each photo, with a line for each object."""

import functools
import math
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from rcjax.core.errors import RcjaxError
from rcjax.core.sizes import Size
from rcjax.data.annotations.annotations import Annotations
from rcjax.data.annotations.photos import by_folder, label_folders
from rcjax.data.regions import Boxes
from rcjax.data.tables.rows import read_text

_SLACK = 0.1  # Tools let a box pass the picture's edge a little.


def find_labels(photos: Collection[str]) -> dict[str, Path]:
    """The file of each photo that has one."""
    found: dict[str, Path] = {}
    for folder, paths in by_folder(photos).items():
        for place in label_folders(folder):
            files = {x.stem: x for x in place.files(".txt")}
            if own := {
                str(x): file for x in paths if (file := files.get(x.name) or files.get(x.stem))
            }:
                found |= own
                break
    return found


def read_labels(
    photos: Collection[str], files: Mapping[str, Path], names: list[str] | None, classes: int
) -> Annotations:
    """A photo without a file has no objects. Without `names`, the model has so many `classes`."""
    boxes = {x: _read(files[x], len(names or ()) or classes) for x in files}
    used = sorted({x for each in boxes.values() for x in each.classes.tolist()})

    def label(photo: str, _: Size) -> Boxes:
        return boxes.get(photo) or Boxes.of([], [])

    labels = {photo: functools.partial(label, photo) for photo in photos}
    place = str(next(iter(files.values())).parent)
    return Annotations(
        place, labels, {x: names[x] for x in used} if names else None, len(photos) - len(files)
    )


def _read(file: Path, classes: int) -> Boxes:
    rows = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        try:
            rows += [_parsed(line.split(), classes)] if line.strip() else []
        except ValueError as error:
            raise RcjaxError(f"Line {number} of {file} is malformed: {error}.") from None
    return Boxes.of([row[1:] for row in rows], [row[0] for row in rows])


def _parsed(words: list[str], classes: int) -> list[float]:
    """The class and the corners, from a centre and a size or from a polygon."""
    form = "write the class's number, and then x, y, width and height, with spaces between"
    try:
        kind, *numbers = map(float, words)
    except ValueError:
        raise ValueError(f"it holds something other than numbers; {form}") from None
    numbers = numbers[:4] if len(numbers) == 5 else numbers  # A model that labels adds its score.
    if len(numbers) != 4 and (len(numbers) < 6 or len(numbers) % 2):
        raise ValueError(f"it has {len(words)} numbers and not 5; {form}")
    if not (math.isfinite(kind) and kind.is_integer() and 0 <= kind < classes):
        raise ValueError(f"its class is {words[0]}, and must be from 0 to {classes - 1}")
    if not all(-_SLACK <= x <= 1 + _SLACK for x in numbers):
        raise ValueError("its places must be shares of the picture, from 0 to 1, and not pixels")
    points = np.reshape(numbers, (-1, 2))
    if len(points) > 2:
        return [kind, *points.min(axis=0), *points.max(axis=0)]
    centre, size = points
    if size.min() < 0:
        raise ValueError("its width or its height is negative")
    return [kind, *(centre - size / 2), *(centre + size / 2)]
