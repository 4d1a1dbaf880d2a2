"""From the name of a data source to the examples that a run trains and is scored on."""

from pathlib import Path

from rcjax.data.arrays import open_npz
from rcjax.data.dataset import Dataset, Source
from rcjax.data.folders import open_folder
from rcjax.errors import RcjaxError
from rcjax.paths import as_path

SAMPLE = Path(__file__).with_name("sample.npz")


def open_source(name: str, *, exif: bool = True) -> Source:
    """Opens "sample", "tfds:NAME", an image folder or an .npz file."""
    if name.startswith("tfds:"):
        from rcjax.data.tfds import open_tfds  # Slow to import, and seldom needed.

        return open_tfds(name.removeprefix("tfds:"), exif=exif)
    path = SAMPLE if name == "sample" else as_path(name)
    if name and path.is_dir():
        return open_folder(path, exif=exif)
    if path.is_file() and path.suffix.lower() == ".npz":
        return open_npz(path)
    raise RcjaxError(
        f"The data source {name!r} {'is of no known kind' if path.exists() else 'does not exist'}. "
        "Give an image folder (unpack an archive first), an .npz file, tfds:NAME or sample."
    )


def is_packed(name: str) -> bool:
    """Whether a name is that of a source whose pictures are not files of their own."""
    is_sample = name == "sample" and not Path(name).is_dir()
    return is_sample or name.startswith("tfds:") or name.lower().endswith(".npz")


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
