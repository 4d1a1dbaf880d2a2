"""A folder of images, labelled by its subfolders or by tables, with or without splits."""

import importlib.resources
import logging
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

import numpy as np

from rcjax.core.errors import RcjaxError, UnreachableError, suggestion
from rcjax.data import layout
from rcjax.data.dataset import UNLABELLED, Dataset, Source
from rcjax.data.decoding.scale import Scale
from rcjax.data.files import Folder, no_images_error
from rcjax.data.images import Picture, read_file
from rcjax.data.tables import choosing
from rcjax.data.tables.listing import FilesByClass

logger = logging.getLogger(__name__)


class _Split:
    """The images of one split, from the folders that hold it.

    Attributes:
      places: those folders, and any wrappers inside them.
      by_class: the images in each class folder, if there are any.
    """

    def __init__(self, folders: list[Folder], classes: Collection[str] = ()) -> None:
        self.places = [
            place for folder in folders for place in layout.unwrap_split(folder, classes)
        ]
        self.images = [image for folder in folders for image in folder.all_images()]
        # Only folders without classes share a split.
        self.by_class = _files_by_class(self.places[-1]) if len(folders) == 1 else {}


def open_folder(path: Path, *, exif: bool, labels: bool = True) -> Source:
    """Lists the files, and decodes none. With `labels=False`, no table is read."""
    if not (folder := Folder(path)).has_images:
        raise no_images_error(path)
    above = layout.unwrap_root(folder)
    folders = layout.split_folders(above[-1])
    train = _Split(folders.pop("train"))
    classes = sorted(train.by_class)
    splits = {"train": train} | {name: _Split(parts, classes) for name, parts in folders.items()}

    may_have_table = labels and (len(classes) < 2 or layout.are_parts(classes))
    if may_have_table and (listed := _labels_from_tables(above, splits)):
        return _from_tables(listed, path, exif)
    if not classes:
        return _unlabelled({name: split.images for name, split in splits.items()}, exif)
    for name, split in splits.items():
        if labels and not split.by_class:
            split.by_class = _held_out_labels(above, name, split, classes)
        if not split.by_class:
            logger.warning("Ignoring %s, which has no class folders.", split.places[0])
        _check_classes(split.by_class, classes, split.places[0], train.places[0])
    return _labelled({name: split.by_class for name, split in splits.items()}, classes, exif)


def open_table(path: Path, *, exif: bool, labels: bool = True) -> Source:
    """The images that one table names."""
    listed = choosing.read_given_table(path, labels=labels)
    if not labels:
        return _unlabelled({split: by_class["any"] for split, by_class in listed.items()}, exif)
    return _from_tables(listed, path, exif)


def _files_by_class(folder: Folder) -> FilesByClass:
    by_class: FilesByClass = {}
    for subfolder in folder.subfolders:
        if files := subfolder.all_images():
            # macOS and Linux spell accented names differently.
            by_class.setdefault(unicodedata.normalize("NFC", subfolder.name), []).extend(files)
        else:
            logger.warning("Ignoring %s, which has no images.", subfolder)
    loose = folder.images
    if len(loose) > sum(map(len, by_class.values())):  # The subfolders are strays, not classes.
        return _imagenet_validation(loose)
    if loose:
        logger.warning("Ignoring %d images in %s that are in no class folder.", len(loose), folder)
    return by_class


def _imagenet_validation(files: list[str]) -> FilesByClass:
    """ImageNet's validation images come in one folder, and the number in a name gives the label."""
    numbers = [re.search(r"(?:^|/)ILSVRC2012_val_(\d{8})\.\w+$", file) for file in files]
    if not any(numbers):
        return {}
    table = "datasets/imagenet2012/validation_labels.txt"
    wordnet_ids = (importlib.resources.files("tensorflow_datasets") / table).read_text().split()
    by_class: FilesByClass = {}
    for file, number in zip(files, numbers, strict=True):
        if not number or not 1 <= int(number[1]) <= len(wordnet_ids):
            raise RcjaxError(f"{file} is not one of ImageNet's validation images. Remove it.")
        by_class.setdefault(wordnet_ids[int(number[1]) - 1], []).append(file)
    return by_class


def _labels_from_tables(above: list[Folder], splits: dict[str, _Split]) -> dict[str, FilesByClass]:
    """Each split's files, or nothing if no table labels the training images."""
    places = [*above, *(place for split in splits.values() for place in split.places)]
    listing = choosing.read_found_tables(choosing.find_tables(places))
    listed = listing.by_split({x: name for name, split in splits.items() for x in split.images})
    if len(listed) == len(splits) == 1:  # A lone split is the data set.
        listed = {"train": listed.popitem()[1]}
    unlabelled = len(set(images := splits["train"].images).difference(listing.classes))
    is_named = any(map(choosing.is_named_for_labels, {x.path for x in listing.classes.values()}))
    if listed and ("train" not in listed or (2 * unlabelled > len(images) and not is_named)):
        logger.warning("Ignoring labels that cover few of the training images. %s", choosing.HINT)
        return {}
    if listed and unlabelled:
        logger.warning("Leaving out %d images that have no label in a table.", unlabelled)
    return listed


def _held_out_labels(
    above: list[Folder], name: str, split: _Split, classes: list[str]
) -> FilesByClass:
    """Labels from tables, for a split that has no class folders though the training set has."""
    tables = {
        path: place
        for path, place in choosing.find_tables([*above, *split.places]).items()
        if choosing.is_named_for_labels(path)
        and (place in split.places or layout.split_in(path.stem) == name)
    }
    by_class: FilesByClass = {}
    try:
        listed = choosing.read_found_tables(tables).classes
        for file in sorted(listed.keys() & split.images):
            by_class.setdefault(listed[file].value, []).append(file)
        _check_classes(by_class, classes, f"The table for {split.places[0]}", "the training set")
    except UnreachableError:
        raise
    except RcjaxError as error:  # The class folders are a data set without it.
        logger.warning("%s", error)
        return {}
    return by_class


def _from_tables(files: dict[str, FilesByClass], path: Path, exif: bool) -> Source:
    classes = sorted(files["train"])
    if all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in classes):
        classes.sort(key=int)
    for split in [split for split in files if split != "train"]:
        if len(files[split]) == 1 and (name := min(files[split])) not in classes:
            logger.warning("Ignoring the %s images of %s, all labelled %r.", split, path, name)
            del files[split]
        else:
            _check_classes(files[split], classes, f"The {split} set of {path}", "the training set")
    return _labelled(files, classes, exif)


def _check_classes(
    names: Collection[str], classes: list[str], where: Folder | str, train: Folder | str
) -> None:
    for name in sorted(set(names).difference(classes)):
        raise RcjaxError(
            f"{where} has the class {name!r}, but {train} doesn't. Add it there, or remove it."
            f"{suggestion(name, classes)}"
        )


def _labelled(files: dict[str, FilesByClass], classes: list[str], exif: bool) -> Source:
    splits = {}
    for split, by_class in files.items():
        if by_class:
            paths = [path for name in classes for path in by_class.get(name, ())]
            counts = [len(by_class.get(name, ())) for name in classes]
            splits[split] = _dataset(paths, np.repeat(np.arange(len(classes)), counts), exif)
    return Source(tuple(classes), channels=3, **splits)


def _unlabelled(paths: dict[str, list[str]], exif: bool) -> Source:
    splits = {split: _dataset(p, np.full(len(p), UNLABELLED), exif) for split, p in paths.items()}
    return Source((), channels=3, **splits)


def _dataset(paths: list[str], labels: np.ndarray, exif: bool) -> Dataset:
    def read(index: int, scale: Scale | None = None) -> tuple[Picture, int]:
        return read_file(paths[index]).picture(exif, scale), labels[index]

    return Dataset(len(paths), read, labels, paths, is_encoded=True)
