import itertools
import json
import re

import numpy as np
import pytest

import rcjax
from rcjax.papers.rccnn import networks
from rcjax.papers.rccnn.setup import consistency_weights
from rcjax.training.config.limits import check_limits, validated
from rcjax.training.config.settings import (
    built_in_configs,
    flatten,
    update_from_text,
    with_defaults,
)
from rcjax.training.workdir.claiming import default_workdir
from tests.helpers import ROOT


def weights(name, **texts):
    config = rcjax.get_config(name)
    update_from_text(config, {f"method.{key.replace('_', '.')}": v for key, v in texts.items()})
    preprocessing = networks.make_preprocessing(config.data, 3)
    network = networks.make_network(config.model, 1000, preprocessing)
    found = consistency_weights(config.method, network, preprocessing)
    return {layer: weight for layer, weight in found.items() if weight}


def test_variants_combine_in_any_order():
    methods = ["plain", "augment", "si", "st", "ti", "cls", "conv", "fc", "shrink"]
    for data, method, transform in itertools.product(["mnist", "imagenet"], methods, "RTS"):
        config = rcjax.get_config(f"rccnn:{data},{method},{transform}")
        assert config == rcjax.get_config(f"rccnn:{transform},{method},{data}")
        assert config.method.transform == ("none" if method == "plain" else transform)
        assert config.method.views == (1 if method in methods[:5] else 2)
        check_limits(with_defaults(config))


def test_each_method_has_the_papers_layers():
    assert list(weights("rccnn:imagenet,conv")) == ["conv3", "conv4", "conv5"]
    assert list(weights("rccnn:imagenet,fc")) == ["fc6", "fc7", "logits"]
    assert weights("rccnn:imagenet,cls") == {}


def test_the_imagenet_weights_are_in_the_papers_ranges():
    found = weights("rccnn:imagenet")
    assert len(found) == 6
    for layer, weight in found.items():
        assert 1e-8 <= weight <= 1e-5 if "conv" in layer else 1e-5 <= weight <= 1e-3


def test_strength_sets_every_weight_and_each_can_be_set_alone():
    found = weights("rccnn", strength="2", weights_conv1="0.5", weights_logits="0")
    assert found == {"conv3": 2 / (3 * 3 * 64), "fc": 2 / 128, "conv1": 0.5}


def test_text_is_read_by_the_type_of_its_key():
    texts = {
        "data.source": "2024",
        "data.mean": "1,2,3",
        "data.mirror": "False",
        "data.crop": "None",
        "train.steps": "1e3",
        "optimizer.clip_norm": "5",
    }
    config = rcjax.get_config("rccnn:imagenet")
    update_from_text(config, texts)
    assert [config[key] for key in texts] == ["2024", (1, 2, 3), False, None, 1000, 5.0]


def test_a_mistyped_key_is_refused_in_python_too(tmp_path):
    config = rcjax.get_config("rccnn")
    config.train.step = 3
    with pytest.raises(rcjax.RcjaxError, match=r"Did you mean train\.steps"):
        rcjax.train_and_evaluate(config, tmp_path)


def test_paths_and_numpy_values_are_taken_for_what_they_are():
    config = rcjax.get_config(ROOT / "configs/rccnn.py")
    config.data.source, config.data.mean = ROOT, np.float32([1, 2, 3])
    config.train.steps, config.data.crop = np.int64(7), np.int32(20)
    config.data.mirror, config.method.strength = np.True_, np.float32(0.5)
    stored = flatten(json.loads(json.dumps(validated(config).to_dict())))
    keys = [
        "data.source",
        "data.mean",
        "train.steps",
        "data.crop",
        "data.mirror",
        "method.strength",
    ]
    assert [stored[key] for key in keys] == [str(ROOT), [1, 2, 3], 7, 20, True, 0.5]
    config.train.steps = "7"
    with pytest.raises(rcjax.RcjaxError, match="a whole number"):
        validated(config)


def test_the_default_workdir_names_the_config_variants_and_seed():
    assert str(default_workdir("configs/rccnn.py:R,mnist", 2)) == "runs/rccnn-mnist-R-seed2"


@pytest.mark.parametrize("name", built_in_configs())
def test_the_manual_has_every_key(name):
    documented = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/configuration.md").read_text()))
    assert flatten(rcjax.get_config(name)).keys() - documented == set()


@pytest.mark.parametrize(
    ("source", "variant", "message"),
    [
        ("x = 1", "", "must define"),
        ("def get_config(): pass", ":conv", "has no variants"),
        ("def get_config(variants): pass", "", "must return a ConfigDict"),
    ],
)
def test_a_wrong_config_file_is_explained(tmp_path, source, variant, message):
    (tmp_path / "my.py").write_text(source)
    with pytest.raises(rcjax.RcjaxError, match=message):
        rcjax.get_config(f"{tmp_path}/my.py{variant}")
