import json
import os
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

import rcjax
from rcjax.core.errors import UnreachableError
from rcjax.data.fingerprint import source_fingerprint
from rcjax.data.loader import Loader
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.sources import open_source


@pytest.fixture
def prepare(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))  # Set on import.
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    with tfds.core.registered.skip_registration():

        class Colours(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")

            def _info(self):
                label = tfds.features.ClassLabel(names=["red", "green", "blue"])
                features = tfds.features.FeaturesDict({"rgb": tfds.features.Image(), "hue": label})
                return tfds.core.DatasetInfo(
                    builder=self, features=features, supervised_keys=("rgb", "hue")
                )

            def _split_generators(self, _):
                return {
                    "train": self._generate_examples("0*.png"),
                    "validation": self._generate_examples("1*.png"),
                    "test": self._generate_examples("11.png", labelled=False),
                }

            def _generate_examples(self, pattern, labelled=True):
                for path in photos.glob(f"*/{pattern}"):
                    # TFDS orders examples by their keys' hashes, so a key must not vary by run.
                    key = path.relative_to(photos).as_posix()
                    yield key, {"rgb": path, "hue": path.parent.name if labelled else -1}

    return lambda: Colours(file_format="array_record").download_and_prepare()


def test_a_prepared_data_set_gives_its_pictures_and_labels(prepare):
    prepare()
    source = open_source("tfds:colours")
    assert (source.classes, source.train.size, source.test) == (("red", "green", "blue"), 30, None)
    for picture, label in map(source.train.read, range(30)):
        assert np.argmax(picture.mean((0, 1))) == label
    assert source.validation.size == 6


def test_an_unprepared_data_set_gives_the_command(prepare):
    with pytest.raises(rcjax.RcjaxError, match="tfds build mnist --file_format=array_record"):
        open_source("tfds:mnist")


def test_the_fingerprint_covers_every_byte_of_the_shards(prepare, tmp_path):
    prepare()
    source = open_source("tfds:colours")
    before, (shard,) = source_fingerprint(source), tmp_path.glob("tfds/**/*-train.array_record-*")
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    assert source_fingerprint(source) != before


def test_a_shard_out_of_reach_stops_the_job(prepare, tmp_path):
    prepare()
    train = open_source("tfds:colours").train
    open_source("tfds:colours")  # Which closes the first one's files.
    [shard] = tmp_path.glob("tfds/**/*-train.array_record-*")
    away = shard.rename(tmp_path / "away")
    loader = Loader(train, Preprocessing(8, 8, (0,) * 3, (1,) * 3), 30)
    with pytest.raises(UnreachableError, match=f"{shard.name}.*No such file"):
        next(loader.in_order())
    away.rename(shard)
    assert next(loader.in_order()).mask.all() and not loader.skipped.names()


@pytest.fixture
def room_for_100_files():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * count_open() + 100, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def count_open():
    return len(list(Path("/proc/self/fd").iterdir()))


@pytest.mark.skipif(sys.platform != "linux", reason="It counts descriptors in /proc.")
@pytest.mark.usefixtures("room_for_100_files")
def test_more_shards_than_may_be_open_are_read_and_closed(prepare, tmp_path):
    from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

    prepare()
    [path] = tmp_path.glob("tfds/**/dataset_info.json")
    records = ArrayRecordReader(str(next(path.parent.glob("*-train.array_record-*")))).read_all()
    for number in range(15):
        writer = ArrayRecordWriter(str(tmp_path / str(number)), "group_size:1")
        for record in records[number::15]:
            writer.write(record)
        writer.close()
    info, counts = json.loads(path.read_text()), {"train": 300, "validation": 20}
    for split in info["splits"]:
        if count := counts.get(split["name"]):
            split["shardLengths"] = ["2"] * count
            for i in range(count):
                name = f"colours-{split['name']}.array_record-{i:05}-of-{count:05}"
                os.link(tmp_path / str(i % 15), path.with_name(name))
    path.write_text(json.dumps(info))

    before, source = count_open(), open_source("tfds:colours")
    with ThreadPoolExecutor(8) as pool:
        examples = [
            *pool.map(source.train.read, range(600)),
            *pool.map(source.validation.read, range(40)),
        ]
    assert all(picture.mean((0, 1)).argmax() == label for picture, label in examples)
    assert count_open() <= before + resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
    del source
    assert count_open() <= before
