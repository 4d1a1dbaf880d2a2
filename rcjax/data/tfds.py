"""A prepared TensorFlow Datasets data set, read without TensorFlow."""

import shlex
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder

from rcjax.core.errors import RcjaxError, accessing
from rcjax.data.dataset import SPLIT_NAMES, Dataset, Source
from rcjax.data.decoding.scale import Scale
from rcjax.data.images import ImageFile, Picture


def open_tfds(name: str, *, exif: bool) -> Source:
    """Finds `name` under $TFDS_DATA_DIR. Downloads nothing, as preparing data needs TensorFlow."""
    prepare = f"tfds build {shlex.quote(name)} --file_format=array_record"
    try:
        builder = read_only_builder.builder_from_files(name)
    except (tfds.core.registered.DatasetNotFoundError, ValueError) as error:
        raise RcjaxError(
            f"The TFDS data set {name!r} is not in $TFDS_DATA_DIR or ~/tensorflow_datasets. "
            f"Prepare it once, where TensorFlow is installed, with `{prepare}`, or set "
            "data.source to an image folder or an .npz file."
        ) from error
    info = builder.info
    if not info.available_file_formats() & tfds.core.FileFormat.with_random_access():
        raise RcjaxError(
            f"{builder.data_dir} is in a format without random access. Prepare it in another "
            f"$TFDS_DATA_DIR with `{prepare}`."
        )
    image_key, label_key = info.supervised_keys or ("image", "label")
    features = dict(info.features.items())
    image, label = features.get(image_key), features.get(label_key)
    if not isinstance(image, tfds.features.Image) or not isinstance(
        label, tfds.features.ClassLabel
    ):
        raise RcjaxError(f"tfds:{name} needs an image and a class label, but has {list(features)}.")
    if "train" not in info.splits:
        raise RcjaxError(f"tfds:{name} needs a train split, but has {list(info.splits)}.")

    def dataset(split: str) -> Dataset | None:
        records = _records(builder, split, decoders={image_key: tfds.decode.SkipDecoding()})

        def read(index: int, scale: Scale | None = None) -> tuple[Picture, int]:
            example = records[index]
            file = ImageFile(example[image_key], f"tfds:{name}/{split}[{index}]")
            return file.picture(exif, scale), int(example[label_key])

        if records[0][label_key] < 0:  # A competition's test split has no labels.
            return None
        shards = [file.filename for file in info.splits[split].file_instructions]
        return Dataset(len(records), read, shards=shards, is_encoded=True)

    splits = {SPLIT_NAMES[s]: d for s in info.splits if s in SPLIT_NAMES and (d := dataset(s))}
    return Source(tuple(label.names), 1 if image.shape[-1] == 1 else 3, **splits)


def _records(builder: tfds.core.DatasetBuilder, split: str, decoders: dict[str, Any]) -> Any:
    with accessing(builder.data_dir):  # Parquet, the other format, is read whole at this point.
        records = builder.as_data_source(split, decoders=decoders)
    if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
        from rcjax.data.shards import Shards  # TFDS installs ArrayRecord only on Linux.

        records.data_source = Shards(builder.info.splits[split].file_instructions)
    return records
