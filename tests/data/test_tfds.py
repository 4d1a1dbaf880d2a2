import numpy as np
import pytest
import tensorflow_datasets as tfds

import rcjax
from rcjax.data.sources import open_source
from tests.helpers import tiny_config


@pytest.fixture
def prepare(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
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
                    yield str(path), {"rgb": path, "hue": path.parent.name if labelled else -1}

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
