"""Which of a user's photos are for learning from, and which for testing on."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import as_path, kind_of
from rcjax.data import layout
from rcjax.data.annotations import coco
from rcjax.data.annotations.photos import photos_in, photos_listed
from rcjax.data.dataset import Dataset, Source
from rcjax.data.files import Folder, find_images
from rcjax.data.inputs import Images, Item, dataset_of, list_images
from rcjax.data.sources import is_packed, open_source, source_name

Opener = Callable[[bool], Source]  # With or without the EXIF orientations.


def open_splits(data: Images, *, labels: bool, spatial: bool = False) -> Opener:
    """Opens any images as a source. If they have no splits, they are all in `train`.

    For a `spatial` task, a folder may also hold masks, which are left out.
    """
    name = source_name(data) if isinstance(data, str | os.PathLike) else ""
    is_folder = name and not is_packed(name) and kind_of(as_path(name)) == "folder"
    if is_packed(name) or (is_folder and labels):
        return functools.cache(lambda exif: open_source(name, exif=exif, labels=labels))
    splits: Mapping[str, Sequence[Item]]
    if is_folder:
        splits = (photos_in if spatial else files_by_split)(as_path(name))
    elif name.lower().endswith((".yaml", ".yml")):
        splits = photos_listed(as_path(name))
    elif name.lower().endswith(".json"):
        splits = {"train": coco.photos_of(as_path(name))}
    else:
        splits = {"train": list_images(data)}
    return functools.cache(
        lambda exif: Source((), 3, **{key: dataset_of(x, exif) for key, x in splits.items()})
    )


def splits_of(source: Source) -> dict[str, Dataset]:
    splits = {"train": source.train, "validation": source.validation, "test": source.test}
    return {name: split for name, split in splits.items() if split}


def files_by_split(path: Path) -> dict[str, list[str]]:
    """Divides a folder's images by its subfolders, or else by its tables. No label is read."""
    files, splits = find_images([path]), dict[str, list[str]]()
    root = layout.unwrap_root(Folder(path))[-1]
    named = [(split, folder.all_images()) for folder, split in layout.named_splits(root).items()]
    for split, some in named or _listed_splits(path):
        splits[split] = list(dict.fromkeys([*splits.get(split, ()), *some]))
    held_out = {file for split, some in splits.items() if split != "train" for file in some}
    training = [file for file in splits.get("train", files) if file not in held_out]
    return splits | {"train": training} if training else {"train": files}


def tables_in(path: Path) -> list[Path]:
    """The tables beside a folder's images. A text file counts if it is named like a table."""
    places = layout.unwrap_root(Folder(path))
    folders = [*places, *(inner for place in places for inner in place.subfolders)]
    return [
        table
        for table in dict.fromkeys(table for folder in folders for table in folder.tables)
        if table.suffix.lower() != ".txt"
        or layout.split_in(table.stem)
        or "label" in table.stem.lower()
    ]


def _listed_splits(path: Path) -> Iterator[tuple[str, list[str]]]:
    for table in tables_in(path):
        with contextlib.suppress(RcjaxError):  # It is about something else.
            splits = splits_of(open_source(table, labels=False))
            if len(splits) > 1:
                yield from ((name, list(split.paths or ())) for name, split in splits.items())
            elif name := layout.split_in(table.stem):
                yield name, list(splits["train"].paths or ())
