"""From the name of a data source to the examples that a run trains and is scored on."""

import contextlib
from pathlib import Path

from rcjax.core.errors import RcjaxError, UnreachableError
from rcjax.core.paths import PathLike, as_path, kind_of
from rcjax.core.root_logger import root_logger_kept
from rcjax.data.arrays import open_npz
from rcjax.data.dataset import Dataset, Source
from rcjax.data.files import Folder, has_table_suffix
from rcjax.data.folders import open_folder, open_table

SAMPLE = Path(__file__).with_name("sample.npz")


def open_source(name: PathLike, *, exif: bool = True, labels: bool = True) -> Source:
    """Opens "sample", "tfds:NAME", an image folder, a table of labels or an .npz file.

    With `labels=False`, the labels in an .npz file or a table are not read.
    """
    name = source_name(name)
    if name.startswith("tfds:"):
        with root_logger_kept():
            from rcjax.data.tfds import open_tfds  # Slow to import, and seldom needed.

            return open_tfds(name.removeprefix("tfds:"), exif=exif)
    # The bare name stands in stored configs, so it can't depend on the working directory.
    if name == "sample" and has_sample_folder():
        raise RcjaxError(
            "`sample` could be the packaged digits or your folder of that name. For the folder, "
            "write ./sample. For the digits, run this in another folder."
        )
    path = SAMPLE if name == "sample" else as_path(name)
    kind = kind_of(path)
    if kind == "folder":
        return open_folder(path, exif=exif, labels=labels)
    if kind == "file" and has_table_suffix(path.name):
        return open_table(path, exif=exif, labels=labels)
    if kind == "file" and path.suffix.lower() == ".npz":
        return open_npz(path, labels=labels)
    raise RcjaxError(
        f"The data source {name!r} {'is of no known kind' if kind else 'does not exist'}. Give an "
        "image folder (unpack an archive first), a CSV file, an .npz file, tfds:NAME or sample."
    )


def source_name(source: PathLike) -> str:
    """The source as text. A `Path` drops the "./" that tells a folder from the packaged digits."""
    name = str(source) if isinstance(source, str) else str(as_path(source))
    is_folder = name == "sample" and not isinstance(source, str) and kind_of(Path(name)) == "folder"
    return "./sample" if is_folder else name


def is_packed(source: PathLike) -> bool:
    """Whether the source is an .npz file, a table, a TFDS set or the packaged digits."""
    name = source_name(source)
    if name == "sample" or name.startswith("tfds:") or name.lower().endswith(".npz"):
        return True
    return has_table_suffix(name) and kind_of(as_path(name)) == "file"


def has_sample_folder() -> bool:
    """Whether the working directory has a folder of images that is named like the digits."""
    with contextlib.suppress(UnreachableError):
        return kind_of(Path("sample")) == "folder" and Folder(Path("sample")).has_images
    return False


def train_and_held_out(
    source: Source, *, validation: bool, fraction: float, seed: int
) -> tuple[Dataset, Dataset]:
    """The training examples, and the test or validation ones. Missing splits are cut from train.

    A lone validation split serves as the test set, as it does for ImageNet. Validation examples
    are never test examples, so tuning on them is safe.
    """
    train, test = source.train, source.test or source.validation
    if test is None:
        train, test = train.split(fraction, seed)
    if not validation:
        return train, test
    if source.test and source.validation:
        return train, source.validation
    return train.split(fraction, seed)
