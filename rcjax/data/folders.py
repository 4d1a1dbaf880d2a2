"""A folder with one subfolder per class, with or without split folders above them."""

import importlib.resources
import logging
import re
import unicodedata
from pathlib import Path

import numpy as np

from rcjax.data.dataset import SPLIT_NAMES, UNLABELLED, Dataset, Source
from rcjax.data.files import images_under, list_folder, no_images_error
from rcjax.data.images import read_image
from rcjax.errors import RcjaxError, suggestion

logger = logging.getLogger(__name__)

FilesByClass = dict[str, list[str]]


def open_folder(folder: Path, *, exif: bool) -> Source:
    """Lists the files, and decodes none. Without class folders, the source has no classes."""
    if not _has_images(folder):
        raise no_images_error(folder)
    folders = _split_folders(_data_root(folder))
    files = {split: _files_by_class(path) for split, path in folders.items()}
    if not files["train"]:
        listed = {split: list(images_under(path)) for split, path in folders.items()}
        unlabelled = {s: _dataset(p, np.full(len(p), UNLABELLED), exif) for s, p in listed.items()}
        return Source((), channels=3, **unlabelled)
    classes = tuple(sorted(files["train"]))
    splits = {}
    for split, by_class in files.items():
        for name in sorted(by_class.keys() - classes):
            raise RcjaxError(
                f"{folders[split]} has the class {name!r}, but {folders['train']} doesn't. Add "
                f"it there, or remove it.{suggestion(name, classes)}"
            )
        if by_class:
            paths = [path for name in classes for path in by_class.get(name, ())]
            counts = [len(by_class.get(name, ())) for name in classes]
            splits[split] = _dataset(paths, np.repeat(np.arange(len(classes)), counts), exif)
        else:
            logger.warning("Ignoring %s, which has no class folders.", folders[split])
    return Source(classes, channels=3, **splits)


def _has_images(folder: Path) -> bool:
    return any(images_under(folder))


def _data_root(folder: Path) -> Path:
    """Steps through the wrapper folders that an archive unpacks to."""
    for imagenet in (folder / "ILSVRC/Data/CLS-LOC", folder / "Data/CLS-LOC"):
        if imagenet.is_dir():
            return imagenet
    subfolders, images = list_folder(folder)
    if not images and len(subfolders) == 1 and not list_folder(subfolders[0])[1]:
        return _data_root(subfolders[0])
    return folder


def _split_folders(root: Path) -> dict[str, Path]:
    subfolders = [folder for folder in list_folder(root)[0] if _has_images(folder)]
    named = {f: SPLIT_NAMES[f.name.lower()] for f in subfolders if f.name.lower() in SPLIT_NAMES}
    named = named or _loosely_named(subfolders)
    others = [folder for folder in subfolders if folder not in named]
    # Beside "bus" and "car", a folder "train" that is full of images is a class.
    if not named or (others and all(list_folder(folder)[1] for folder in named)):
        return {"train": root}
    splits = {split: _unnested(folder) for folder, split in named.items()}
    if "train" not in splits or len(splits) < len(named):
        raise RcjaxError(
            f"{root} has the split folders {', '.join(folder.name for folder in named)}. It "
            "needs one named train, and at most one each for validation and test."
        )
    for folder in others:
        logger.warning("Ignoring %s, which is not a train, validation or test folder.", folder)
    return splits


def _loosely_named(subfolders: list[Path]) -> dict[Path, str]:
    """Split folders such as seg_train and seg_test. Classes such as test_tube hold images."""
    named = {
        folder: SPLIT_NAMES[word]
        for folder in subfolders
        for word in re.findall("[a-z]+", folder.name.lower())
        if word in SPLIT_NAMES and not list_folder(folder)[1]
    }
    return named if len(set(named.values())) > 1 else {}


def _unnested(folder: Path) -> Path:
    """An archive of train/ is often unpacked into train/train."""
    subfolders, images = list_folder(folder)
    return subfolders[0] if subfolders == [folder / folder.name] and not images else folder


def _files_by_class(folder: Path) -> FilesByClass:
    subfolders, loose = list_folder(folder)
    by_class: FilesByClass = {}
    for subfolder in subfolders:
        if files := list(images_under(subfolder)):
            # macOS and Linux spell accented names differently.
            by_class.setdefault(unicodedata.normalize("NFC", subfolder.name), []).extend(files)
        else:
            logger.warning("Ignoring %s, which has no images.", subfolder)
    if len(loose) > sum(map(len, by_class.values())):  # The subfolders are strays, not classes.
        return _imagenet_validation(loose)
    if loose:
        logger.warning("Ignoring %d images in %s that are in no class folder.", len(loose), folder)
    return by_class


def _imagenet_validation(files: list[str]) -> FilesByClass:
    """ImageNet's validation images come in one folder, and the number in a name gives the label."""
    numbers = [re.fullmatch(r"ILSVRC2012_val_(\d{8})", Path(file).stem) for file in files]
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


def _dataset(paths: list[str], labels: np.ndarray, exif: bool) -> Dataset:
    return Dataset(
        len(paths), lambda i: (read_image(paths[i], exif=exif), labels[i]), labels, paths
    )
