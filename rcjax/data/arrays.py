"""Images and labels in an .npz file."""

import logging
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from rcjax.data.dataset import SPLIT_NAMES, UNLABELLED, Dataset, Source
from rcjax.data.images import to_uint8
from rcjax.errors import RcjaxError

logger = logging.getLogger(__name__)

_ROLES = {
    **dict.fromkeys(("x", "image", "images"), "images"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "labels"),
}


def open_npz(path: Path) -> Source:
    """Reads the whole file into memory."""
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise RcjaxError("it is not an .npz archive; write it with numpy.savez")
            return _source(np.lib.npyio.NpzFile(file, allow_pickle=False))
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise RcjaxError(f"Can't use {path}: {str(error).rstrip('.')}.") from error


def _source(archive: np.lib.npyio.NpzFile) -> Source:
    keys = _keys_by_split(archive.files)
    names_key = next((key for key in ("classes", "class_names") if key in archive), None)
    used = {names_key, *(name for key in keys.values() for name in key.values())}
    if unused := [name for name in archive.files if name not in used]:
        logger.warning("Ignoring the arrays %s, whose names aren't known.", ", ".join(unused))
    images = {split: _stack(archive, key["images"]) for split, key in keys.items()}
    channels = images["train"].shape[-1]
    if "labels" not in keys["train"]:
        unlabelled = {s: _dataset(x, np.full(len(x), UNLABELLED)) for s, x in images.items()}
        return Source((), channels, **unlabelled)

    values = {split: _label_values(archive[key["labels"]]) for split, key in keys.items()}
    names = archive[names_key].astype(str).tolist() if names_key else None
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


def _stack(archive: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
    array = archive[name]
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
    return as_images(array)


def _dataset(images: np.ndarray, labels: np.ndarray) -> Dataset:
    return Dataset(len(images), lambda i: (images[i], labels[i]), labels)


def _keys_by_split(names: list[str]) -> dict[str, dict[str, str]]:
    """Understands x_train, train_images, plain x, and so on."""
    keys: dict[str, dict[str, str]] = {}
    for name in names:
        words = re.split("[_-]", name.lower())
        roles = [_ROLES[word] for word in words if word in _ROLES]
        splits = [SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES]
        if len(roles) == 1 and len(roles + splits) == len(words):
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


def as_images(array: np.ndarray) -> np.ndarray:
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
    is_binary = array.dtype.kind in "iu" and array.min() >= 0 and array.max() == 1
    return to_uint8(array.astype(bool) if is_binary else array)


def _label_values(labels: np.ndarray) -> np.ndarray:
    """One whole number or name per example, from those or from one-hot rows."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim == 1 and labels.dtype.kind in "SU":
        return labels.astype(str)
    if labels.dtype.kind in "biuf":
        if labels.ndim == 1 and np.all(labels % 1 == 0):
            return labels.astype(int)
        if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and np.all(labels.sum(1) == 1):
            return labels.argmax(axis=1)
    raise RcjaxError(
        f"the labels ({labels.dtype}, shape {labels.shape}) should be one whole number, name or "
        "one-hot row per image"
    )
