"""Tells which folders of a data set are its splits, and which only wrap the data."""

import logging
import re
from collections.abc import Container

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import kind_of
from rcjax.data.dataset import SPLIT_NAMES
from rcjax.data.files import Folder

logger = logging.getLogger(__name__)

_IMAGES = {"image", "images", "img", "imgs", "jpeg", "jpg", "png", "photos", "pictures", "data"}
_FILLERS = _IMAGES | {"set", "dataset", "split", "files", "folder", "v"}
_AUXILIARY = {"extra", "additional", "masks", "pred", "sample", "unlabeled", "unlabelled"}
_RUN_TOGETHER = re.compile(rf"\b({'|'.join(SPLIT_NAMES)})(?=(set|data|images|imgs|labels)\b)")


def words_of(name: str) -> list[str]:
    """The words of a name, however they are joined.

    >>> words_of("trainLabels_v2"), words_of("JPEGImages"), words_of("testset")
    (['train', 'labels', 'v'], ['jpeg', 'images'], ['test', 'set'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\W\d_]+", " ", name)
    return _RUN_TOGETHER.sub(r"\1 ", spaced.lower()).split()


def split_in(name: str) -> str | None:
    """The split that a name mentions, if it mentions just one."""
    splits = {SPLIT_NAMES[word] for word in words_of(name) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def subject_of(name: str) -> frozenset[str]:
    """What a name says besides a split: nothing for train_images, but "tube" for test_tube."""
    return frozenset(words_of(name)).difference(_FILLERS, SPLIT_NAMES)


def unwrap_root(folder: Folder) -> list[Folder]:
    """The folders from this one down to the data, through those that an archive unpacks to."""
    for imagenet in ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC"):
        is_near = any(imagenet.startswith(f"{inner.name}/") for inner in folder.subfolders)
        if is_near and kind_of(folder.path / imagenet) == "folder":
            return [folder, Folder(folder.path / imagenet)]
    inner = _lone_subfolder(folder)
    if inner and (_is_generic(inner) or (len(folder.subfolders) == 1 and not inner.images)):
        return [folder, *unwrap_root(inner)]
    return [folder]


def unwrap_split(folder: Folder, classes: Container[str] = ()) -> list[Folder]:
    """The folders from a split's own down to its contents, as in train/train and val/images."""
    inner = _lone_subfolder(folder)
    if inner and (inner.name == folder.name or (_is_generic(inner) and inner.name not in classes)):
        return [folder, *unwrap_split(inner, classes)]
    return [folder]


def are_parts(names: list[str]) -> bool:
    """Whether folders are numbered parts of one set, such as images_part_1 and images_part_2."""
    kinds = {tuple(words_of(name)) for name in names}
    return len(kinds) == 1 and not (_IMAGES | {"part"}).isdisjoint(*kinds)


def split_folders(root: Folder) -> dict[str, list[Folder]]:
    """The folders of each split. Without any, the root is the training set."""
    if not (named := named_splits(root)):
        if {"train", "test"} <= {SPLIT_NAMES.get(f.name.lower()) for f in root.image_folders}:
            raise RcjaxError(
                f"In {root}, train and test could be splits, or classes like the folders beside "
                "them. Move those others away, or if all are classes, rename test."
            )
        return {"train": [root]}
    if "train" not in named.values() and (
        len(root.image_folders) == 1 or all(map(_is_flat, named))
    ):
        return {"train": root.image_folders}
    splits: dict[str, list[Folder]] = {}
    for folder, split in named.items():
        splits.setdefault(split, []).append(folder)
    rivals = [folder for folders in splits.values() if len(folders) > 1 for folder in folders]
    if "train" not in splits or not all(map(_is_flat, rivals)):
        raise RcjaxError(
            f"{root} has the split folders {', '.join(folder.name for folder in named)}. It "
            "needs one named train, and at most one each for validation and test."
        )
    for folder in root.image_folders:
        if folder not in named:
            logger.warning("Ignoring %s, which is not a train, validation or test folder.", folder)
    return splits


def named_splits(root: Folder) -> dict[Folder, str]:
    """The split of each subfolder that is one. There are none if the subfolders are classes."""
    folders = root.image_folders
    hinted = {folder: split for folder in folders if (split := split_in(folder.name))}
    exact = {f: SPLIT_NAMES[f.name.lower()] for f in folders if f.name.lower() in SPLIT_NAMES}
    # Such as seg_train and seg_test. Classes such as test_tube hold their images directly.
    nested = {folder: split for folder, split in hinted.items() if not folder.images}
    if not exact and len(set(nested.values())) > 1 and not any(map(_is_flat, nested)):
        return nested
    # Folders without classes may share a split, as test and test_v2 do.
    taken = {split for folder, split in exact.items() if not _is_flat(folder)}
    named = exact | {
        folder: split
        for folder, split in _named_alike(hinted).items()
        if split not in (taken if _is_flat(folder) else exact.values())
    }
    if "train" in taken:
        return {f: split for f, split in named.items() if f in exact or _is_flat(f)}

    splits = set(named.values())
    others = [f for f in folders if f not in named and not _is_auxiliary(f)]
    if len(folders) == 1 or ("train" in splits and len(others) < len(splits)):
        return named  # But beside "bus" and "car", a folder "train" is a class.
    if (len(splits) > 1 and not others) or not all(map(_is_flat, exact)):
        return named
    return {}


def _named_alike(hinted: dict[Folder, str]) -> dict[Folder, str]:
    """The folders whose names say only a split (val2017), or differ only in it (cars_train)."""
    groups: dict[frozenset[str], dict[Folder, str]] = {frozenset(): {}}
    for folder, split in hinted.items():
        groups.setdefault(subject_of(folder.name), {})[folder] = split
    paired = (group for group in groups.values() if len(set(group.values())) > 1)
    return next(paired, groups[frozenset()])


def _lone_subfolder(folder: Folder) -> Folder | None:
    return folder.image_folders[0] if not folder.images and len(folder.image_folders) == 1 else None


def _is_generic(folder: Folder) -> bool:
    """Whether the name says only that there are images inside."""
    words = words_of(folder.name)
    return bool(words) and _IMAGES.issuperset(words)


def _is_auxiliary(folder: Folder) -> bool:
    """Whether it is neither a split nor a class, as train_masks and unlabeled are."""
    subject = subject_of(folder.name)
    return subject <= _AUXILIARY and bool(subject or split_in(folder.name))


def _is_flat(folder: Folder) -> bool:
    """Whether it holds images, not class folders."""
    inner = _lone_subfolder(folder)
    return bool(folder.images or (inner and _is_generic(inner) and inner.images))
