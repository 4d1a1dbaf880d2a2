import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds

import rcjax
from rcjax.core.errors import UnreachableError
from rcjax.data.fingerprint import source_fingerprint
from rcjax.data.loader import Loader
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.sources import open_source
from tests.helpers import tiny_config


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


def test_trains_on_a_prepared_data_set(prepare, tmp_path):
    prepare()
    source = open_source("tfds:colours")
    assert (source.classes, source.train.size, source.test) == (("red", "green", "blue"), 30, None)
    for picture, label in map(source.train.read, range(30)):
        assert np.argmax(picture.mean((0, 1))) == label

    results = rcjax.train_and_evaluate(tiny_config("tfds:colours"), tmp_path / "run")
    assert (results["examples"], results["top1"]["none"]) == (6, 1.0)


def test_an_unprepared_data_set_gives_the_command(prepare):
    with pytest.raises(rcjax.RcjaxError, match="tfds build mnist --file_format=array_record"):
        open_source("tfds:mnist")


def test_a_record_is_the_encoded_image_and_its_label(prepare, photos):
    prepare()
    validation = open_source("tfds:colours").validation
    assert set(map(validation.record, range(validation.size))) == {
        path.read_bytes() + b" %d" % ["red", "green", "blue"].index(path.parent.name)
        for path in photos.glob("*/1*.png")
    }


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


READ_UNDER_LIMITS = """
import os, random, resource
from concurrent.futures import ThreadPoolExecutor
from rcjax.data.sources import open_source

def count_open():
    return len(os.listdir("/proc/self/fd"))

for hard in (resource.getrlimit(resource.RLIMIT_NOFILE)[1], 1024):
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    sources = [open_source("tfds:colours") for _ in range(2)]
    jobs = [(d, i) for s in sources for d in (s.train, s.validation) for i in range(d.size)]
    random.Random(0).shuffle(jobs)
    with ThreadPoolExecutor(8) as pool:
        examples = list(pool.map(lambda job: job[0].read(job[1]), jobs))
    assert all(picture.mean((0, 1)).argmax() == label for picture, label in examples)
    assert len(examples) == 2 * 2 * (1024 + 64)
    assert count_open() < 0.6 * resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    del sources, jobs
    assert count_open() < 50
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It counts descriptors in /proc.")
def test_as_many_shards_as_imagenet_has_read_under_the_usual_limit(prepare, tmp_path):
    from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

    prepare()
    [path] = tmp_path.glob("tfds/**/dataset_info.json")
    records = ArrayRecordReader(str(next(path.parent.glob("*-train.array_record-*")))).read_all()
    for number in range(15):
        writer = ArrayRecordWriter(str(tmp_path / str(number)), "group_size:1")
        for record in records[number::15]:
            writer.write(record)
        writer.close()
    info, counts = json.loads(path.read_text()), {"train": 1024, "validation": 64}
    for split in info["splits"]:
        if count := counts.get(split["name"]):
            split["shardLengths"] = ["2"] * count
            for i in range(count):
                name = f"colours-{split['name']}.array_record-{i:05}-of-{count:05}"
                os.link(tmp_path / str(i % 15), path.with_name(name))
    path.write_text(json.dumps(info))
    result = subprocess.run([sys.executable, "-c", READ_UNDER_LIMITS], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
