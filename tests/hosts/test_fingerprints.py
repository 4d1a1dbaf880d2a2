"""No model is taken for another, and none is refused that is the same."""

import dataclasses
import shutil

import flax.linen as nn
import jax
import numpy as np
import onnx
import pytest

import rcjax
from rcjax.api.copying import copy_of
from rcjax.cli import main
from rcjax.hosts.importers import stored
from rcjax.hosts.predictor import known_as, predictor_of
from tests.helpers import ROOT, scenes, write_pictures
from tests.onnx_graphs import save_classifier, save_linear

STORED, PICTURES = ROOT / "tests/stored", scenes(6)
SCALE = {"mean": 0.5, "std": 0.25}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_classifier(tmp_path / "model.onnx")


def test_all_that_changes_an_answer_changes_the_fingerprint():
    graph = onnx.load(save_linear("model.onnx"))
    next(node for node in graph.graph.node if node.op_type == "Relu").op_type = "Tanh"
    onnx.save(graph, "rewired.onnx")
    changes = [
        *({}, {"resize": 20}, {"squash": True}, {"interpolation": "bicubic"}, {"bgr": True}),
        *({"mean": 0.4}, {"task": "labels"}, {"task": "embedding"}, {"source": "rewired.onnx"}),
    ]
    usual = {"source": "model.onnx", "out": "mine", **SCALE}
    found = [rcjax.import_model(**usual | change).fingerprint for change in changes]
    assert len(set(found)) == len(changes)
    assert rcjax.import_model(**usual, classes=list("abcde")).fingerprint == found[0]
    assert rcjax.load("mine").fingerprint == found[0]


def test_a_native_networks_settings_and_its_size_are_covered():
    model = rcjax.load(STORED / "import-vit-1")
    host = dataclasses.replace(model.host, network=model.host.network.clone(heads=1))
    others = predictor_of(host), model.at_size(8)
    assert len({x.fingerprint for x in (model, *others)}) == 3
    assert model.at_size(model.preprocessing.crop).fingerprint == model.fingerprint


def test_code_is_known_by_what_it_does():
    def of(function):
        return rcjax.from_function(function, size=16, task="values")

    def scaled(factor):
        return of(lambda x: factor * x.mean(axis=(1, 2, 3)))

    assert len({scaled(factor).fingerprint for factor in (1, 1.02, 2, -1)}) == 4
    assert scaled(2).fingerprint == scaled(2).fingerprint
    for factor in np.random.default_rng(0).uniform(1, 2, 10):  # As on other hardware.
        assert scaled(factor).fingerprint in known_as(scaled(factor * 1.001))

    def module(activation):
        return nn.Sequential([nn.Conv(4, (3, 3)), activation, lambda x: x.mean(axis=(1, 2))])

    variables = module(nn.relu).init(jax.random.key(0), np.zeros((1, 16, 16, 3)))
    models = (rcjax.from_flax(module(f), variables, size=16) for f in (nn.relu, nn.relu, nn.gelu))
    first, same, other = (model.fingerprint for model in models)
    assert first == same != other


@pytest.mark.parametrize("source", ["workdir-1", "import-graph-1"])
def test_an_export_searches_its_models_gallery_until_it_is_edited(source, tmp_path):
    photos = write_pictures(tmp_path / "photos", PICTURES)
    assert main(["embed", str(STORED / source), str(photos), "--out=gallery.npz"]) == 0
    rcjax.export(STORED / source, "served.onnx")
    for match in rcjax.search("served.onnx", "gallery.npz", photos, top=1):
        assert match["path"] == match["query"] and match["distance"] < 1e-2
    assert rcjax.import_model("served.onnx", "again").fingerprint == rcjax.load("again").fingerprint
    assert rcjax.load("again").fingerprint == rcjax.load(STORED / source).fingerprint

    reframed = rcjax.import_model("served.onnx", "again", resize=40)
    graph = onnx.load("served.onnx")
    weights = max(graph.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weights.raw_data = bytes(len(weights.raw_data))
    onnx.save(graph, "edited.onnx")
    for model in (reframed, "edited.onnx"):
        with pytest.raises(rcjax.RcjaxError, match="incompatible model"):
            rcjax.search(model, "gallery.npz", photos)


def test_an_older_repair_is_refused_while_its_host_is_imported_otherwise(tmp_path):
    """Its fingerprint doesn't cover the resizing, so the import's folder has to tell."""
    for name in ("repair-3-vit", "import-vit-1"):
        shutil.copytree(STORED / name, name)
    wanted = rcjax.load("repair-3-vit").embed(PICTURES)
    imported = stored.restore(folder := tmp_path / "import-vit-1")
    fit = imported.host.preprocessing
    for short_side in (30, 31):
        imported.host.preprocessing = dataclasses.replace(fit, short_side=short_side)
        stored.save(folder, imported, "again")
        with pytest.raises(rcjax.RcjaxError, match="another host"):
            rcjax.load("repair-3-vit")
    imported.host.preprocessing = fit
    stored.save(folder, imported, "again")
    np.testing.assert_array_equal(rcjax.load("repair-3-vit").embed(PICTURES), wanted)


@pytest.mark.parametrize("name", ["workdir-1", "finetuned-1", "import-vit-1"])
def test_a_copy_of_a_host_opens_without_the_original(name, tmp_path):
    original = rcjax.load(shutil.copytree(STORED / name, tmp_path / "host"))
    with copy_of(original.host) as folder:
        shutil.rmtree("host")
        copy = rcjax.load(folder)
    assert (copy.fingerprint, copy.classes) == (original.fingerprint, original.classes)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["import", "file"])
def test_a_repair_outlives_its_host(kind, tmp_path):
    host = {"file": "host.onnx"}.get(kind, "host")
    if kind == "import":
        rcjax.import_model("model.onnx", host, **SCALE)
    else:
        rcjax.export(STORED / "workdir-1", host)
    original = rcjax.load(host)
    pictures = [*PICTURES, *(PICTURES // 4)]
    wanted = rcjax.repair(host, scenes(40, seed=1), "dark", out="fixed", budget=0.1).predict(
        pictures
    )
    if kind == "file":
        with pytest.raises(rcjax.RcjaxError, match="which is an input"):
            rcjax.export("fixed", host)
    if kind == "import":
        rcjax.import_model("model.onnx", host, **SCALE, resize=24)
        with pytest.raises(rcjax.RcjaxError, match="another host"):
            rcjax.load("fixed", host=host)
    (tmp_path / host).rename("gone")
    moved = rcjax.load((tmp_path / "fixed").rename(tmp_path / "moved"))
    np.testing.assert_allclose(moved.predict(pictures), wanted, atol=1e-6)
    assert (moved.fingerprint, moved.classes) == (original.fingerprint, original.classes)
