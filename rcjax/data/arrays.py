"""Images and labels in an .npz file."""

import collections
import logging
import re
from pathlib import Path

import numpy as np

from rcjax.core.errors import RcjaxError
from rcjax.data.dataset import SPLIT_NAMES, UNLABELLED, Dataset, Source
from rcjax.data.levels import MAX_FRACTION, to_uint8
from rcjax.data.reading import read_arrays

logger = logging.getLogger(__name__)

_ROLES = {
    **dict.fromkeys(("x", "image", "images"), "images"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "labels"),
}
_NAMES = ("classes", "class_names")

Arrays = dict[str, np.ndarray]


def open_npz(path: Path, *, labels: bool = True) -> Source:
    """Reads the whole file into memory. Without `labels`, it may have any labels or none."""

    def wanted(names: list[str]) -> list[str]:
        keys = _keys_by_split(names, labels)
        used = [name for key in keys.values() for name in key.values()]
        if not labels:
            return used
        used += [name for name in _NAMES if name in names][:1]
        if unused := [name for name in names if name not in used]:
            logger.warning("Ignoring the arrays %s, whose names aren't known.", ", ".join(unused))
        return used

    archive = read_arrays(path, wanted, lambda cause: f"Can't use {path}: {cause}.")
    try:
        return _source(archive)
    except ValueError as error:
        raise RcjaxError(f"Can't use {path}: {str(error).rstrip('.')}.") from error


def _source(archive: Arrays) -> Source:
    keys = _keys_by_split(list(archive))
    stacks = {key["images"]: archive[key["images"]] for key in keys.values()}
    images = {split: _stack(stacks, key["images"]) for split, key in keys.items()}
    channels = images["train"].shape[-1]
    if "labels" not in keys["train"]:
        unlabelled = {s: _dataset(x, np.full(len(x), UNLABELLED)) for s, x in images.items()}
        return Source((), channels, **unlabelled)

    values = {split: _label_values(archive[key["labels"]]) for split, key in keys.items()}
    names = next((_class_names(key, archive[key]) for key in _NAMES if key in archive), None)
    known = np.unique(values["train"])
    if names is not None:
        known = np.array(names) if known.dtype.kind == "U" else np.arange(len(names))
    label_of = {value: label for label, value in enumerate(known.tolist())}

    splits = {}
    for split, key in keys.items():
        if len(images[split]) != len(values[split]):
            raise RcjaxError(
                f"{key['images']} has {len(images[split])} images, but {key['labels']} has "
                f"{len(values[split])} labels"
            )
        for value in sorted(set(values[split].tolist()) - label_of.keys()):
            where = "classes" if names else keys["train"]["labels"]
            raise RcjaxError(f"{key['labels']} has the label {value!r}, which {where} lacks")
        labels = np.array([label_of[value] for value in values[split].tolist()])
        splits[split] = _dataset(images[split], labels)
    return Source(tuple(names or map(str, label_of)), channels, **splits)


def _class_names(key: str, array: np.ndarray) -> list[str]:
    if not array.size or array.size != max(array.shape, default=1) or array.dtype.kind == "V":
        raise RcjaxError(
            f"{key} ({array.dtype}, shape {array.shape}) should be a list with one name per class"
        )
    names = _as_text(array.ravel()).tolist()
    name, count = collections.Counter(names).most_common(1)[0]
    if count > 1:
        raise RcjaxError(f"{key} has the name {name!r} {count} times; give each class its own")
    return names


def _as_text(array: np.ndarray) -> np.ndarray:
    return np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array.astype(str)


def _white(stacks: Arrays, kind: str) -> int | None:
    """The value of white in arrays of a dtype's `kind`. Raises if they disagree on it."""
    if kind in "iu":
        integers = {name: x for name, x in stacks.items() if x.dtype.kind in "iu" and x.any()}
        by_scale = {x.max() > 1: name for name, x in integers.items()}
        if len(by_scale) > 1:
            raise RcjaxError(
                f"{by_scale[False]} runs from 0 to 1, but {by_scale[True]} goes higher; store "
                "every split on one scale"
            )
        return 1 if False in by_scale else 255
    floats = {name: x for name, x in stacks.items() if x.dtype.kind == "f"}
    bright = next((name for name, x in floats.items() if x.max() > MAX_FRACTION), None)
    if kind != "f" or not bright:
        return None
    for name, stack in floats.items():
        for index, picture in enumerate(stack):
            # Black is the same on both scales, and a few bright pixels may be strays.
            if 10 * np.count_nonzero(picture > MAX_FRACTION) < np.count_nonzero(picture > 1 / 510):
                raise RcjaxError(
                    f"{name}[{index}] seems to run from 0 to 1, but {bright} reaches "
                    f"{floats[bright].max():g}; store every picture as uint8 from 0 to 255, or "
                    "every one as floats from 0 to 1"
                )
    return 255


def _stack(stacks: Arrays, name: str) -> np.ndarray:
    array = stacks[name]
    if array.ndim == 4 and {array.shape[1], array.shape[3]} <= {1, 3} and array.size > len(array):
        raise RcjaxError(
            f"{name} has the shape {array.shape}, so its channels could be first or last; store "
            "pictures this thin as image files"
        )
    if array.ndim == 3 and 3 in (array.shape[1], array.shape[2]):
        raise RcjaxError(
            f"{name} has the shape {array.shape}, which could be grey pictures 3 px across, one "
            "colour picture, or flattened ones; give it the axes [count, height, width, channels]"
        )
    white = _white({name: x for name, x in stacks.items() if x.size and x.ndim}, array.dtype.kind)
    try:
        return as_images(array, white)
    except RcjaxError as error:
        raise RcjaxError(f"in {name}, {error}") from error


def _dataset(images: np.ndarray, labels: np.ndarray) -> Dataset:
    return Dataset(len(images), lambda i: (images[i], labels[i]), labels)


def _keys_by_split(names: list[str], labels: bool = True) -> dict[str, dict[str, str]]:
    """The names of each split's images and labels, such as x_train, train_images or plain x."""
    keys: dict[str, dict[str, str]] = {}
    for name in names:
        words = re.split("[_-]", name.lower())
        roles = [_ROLES[word] for word in words if word in _ROLES]
        splits = [SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES]
        if len(roles) == 1 and len(roles + splits) == len(words) and (labels or "images" in roles):
            other = keys.setdefault(splits[0] if splits else "train", {}).setdefault(roles[0], name)
            if other != name:
                raise RcjaxError(f"{other} and {name} could both be meant; keep one")
    roles = ["images", "labels"] if len(keys.get("train", ())) == 2 else ["images"]
    if "train" not in keys or any(sorted(pair) != roles for pair in keys.values()):
        raise RcjaxError(
            f"it has the arrays {', '.join(names)}, but needs images and labels, or x_train, "
            "y_train, x_test and y_test"
        )
    return keys


def as_images(array: np.ndarray, white: int | None = None) -> np.ndarray:
    """Brings a stack of pictures to uint8 [count, height, width, 1 or 3]."""
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and array.shape[1] in (1, 3) and array.shape[3] not in (1, 3):
        array = np.moveaxis(array, 1, -1)
    if array.ndim != 4 or array.shape[3] not in (1, 3) or not array.size:
        raise RcjaxError(
            f"the images have the shape {array.shape}, but should be [count, height, width], "
            "with an optional axis of 1 or 3 channels before or after the height and width"
        )
    return to_uint8(array, white)


def _label_values(labels: np.ndarray) -> np.ndarray:
    """One whole number or name per example, from those or from one-hot rows."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim == 1 and labels.dtype.kind in "SU":
        return _as_text(labels)
    if labels.dtype.kind in "biuf":
        if labels.ndim == 1 and np.isfinite(labels).all() and np.all(labels % 1 == 0):
            return labels.astype(int)
        if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and np.all(labels.sum(1) == 1):
            return labels.argmax(axis=1)
    raise RcjaxError(
        f"the labels ({labels.dtype}, shape {labels.shape}) should be one whole number, name or "
        "one-hot row per image"
    )
