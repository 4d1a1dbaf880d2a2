"""What earlier releases stored must keep opening. Never rewrite the samples in tests/stored."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import special

import rcjax
from rcjax.hosts.fingerprints import identity_of
from rcjax.hosts.predictor import known_as
from rcjax.papers.opening import open_host
from rcjax.training.workdir.records import read_config
from tests.detectors import blocks
from tests.helpers import ROOT, scenes, tiny_config, write_pictures
from tests.onnx_graphs import save_transformer
from tests.torch_in_numpy import TorchViT, save

pytestmark = pytest.mark.every_jax
STORED = ROOT / "tests/stored"


@pytest.mark.parametrize("name", ["lenses-1", "xlayer-1"])
def test_stored_lenses_accept_their_host_and_embed_as_they_did(name, photos):
    expected = json.loads((STORED / f"{name}.json").read_text())
    model = rcjax.load(STORED / name)
    for size, embedding in expected.items():
        found = model.at_size(int(size)).embed(photos / "red/00.png")
        np.testing.assert_allclose(found, embedding, rtol=1e-3, atol=1e-4)


def test_a_stored_repair_finds_its_change_and_searches_its_hosts_stored_gallery(photos, tmp_path):
    expected = json.loads((STORED / "repair-1.json").read_text())
    model, negative = (
        rcjax.load(STORED / "repair-1"),
        255 - rcjax.read_image(photos / "blue/00.png"),
    )
    assert model.detect([photos / "blue/00.png", negative]) == ["none", "negative"]
    np.testing.assert_allclose(model.embed(negative), expected["embedding"], rtol=1e-3, atol=1e-4)
    query = write_pictures(tmp_path / "queries", [negative])
    (match,) = rcjax.search(model, STORED / "embeddings-1.npz", query, top=1)
    assert match["path"] == "photos/blue/00.png"


def test_a_stored_repair_with_a_guide_of_its_own_and_a_lens_answers_as_it_did():
    expected, model = (
        json.loads((STORED / "repair-2.json").read_text()),
        rcjax.load(STORED / "repair-2"),
    )
    pictures = [
        *(np.rot90(x, n) for n, x in enumerate(scenes(4, seed=1))),
        *(np.asarray(Image.fromarray(x).rotate(120))[3:13, 5:15] for x in scenes(3, seed=2)),
        *(scenes(3, seed=3) // 4),
    ]
    assert model.detect(pictures) == expected["changes"]
    assert model.angles(pictures).tolist() == expected["angles"]
    np.testing.assert_allclose(model.embed(pictures), expected["embedding"], rtol=1e-3, atol=1e-3)


def test_a_stored_repair_whose_lens_turns_the_maps_answers_as_it_did():
    expected = json.loads((STORED / "repair-3-fast.json").read_text())
    model = rcjax.load(STORED / "repair-3-fast")
    pictures = [np.rot90(x, n) for n, x in enumerate(scenes(8, seed=1))]
    assert model.detect(pictures) == expected["changes"]
    assert model.angles(pictures).tolist() == expected["angles"]
    np.testing.assert_allclose(model.embed(pictures), expected["embedding"], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["repair-3", "repair-3-vit", "repair-4", "repair-4-vit"])
def test_a_stored_repair_with_stacks_answers_as_it_did(name):
    expected, model = json.loads((STORED / f"{name}.json").read_text()), rcjax.load(STORED / name)
    clean = scenes(3, seed=1)
    pictures = [clean[0], *(clean // 5), *np.rot90(clean // 3, 2, axes=(1, 2))]
    assert model.detect(pictures) == expected["changes"]
    np.testing.assert_allclose(model.embed(pictures), expected["embedding"], rtol=1e-3, atol=1e-3)


def test_a_stored_repair_that_matches_moments_answers_as_it_did():
    expected = json.loads((STORED / "repair-5.json").read_text())
    model, clean = rcjax.load(STORED / "repair-5"), scenes(3, seed=1)
    pictures = [clean[0], *(clean // [2, 9, 2] + [10, 200, 10]).astype(np.uint8)]
    assert model.detect(pictures) == expected["changes"] == ["none", *["field"] * 3]
    np.testing.assert_allclose(model.embed(pictures), expected["embedding"], rtol=1e-3, atol=1e-3)


def test_a_stored_detector_and_its_repair_that_lifts_haze_answer_as_they_did():
    """The host is a version 4 import, with a letterbox."""
    expected = json.loads((STORED / "repair-6.json").read_text())
    model, (photo,) = rcjax.load(STORED / "repair-6"), blocks(1)[0]
    pictures = [photo, np.uint8(0.3 * photo + 140)]
    assert model.detect(pictures) == expected["changes"]
    assert model.fingerprint == expected["fingerprint"]
    np.testing.assert_allclose(
        [x.corners for x in model.predict(pictures)], expected["corners"], atol=0.05
    )


def test_a_stored_repair_that_asks_a_small_guide_first_answers_as_it_did():
    expected = json.loads((STORED / "repair-7.json").read_text())
    model, skyless = rcjax.load(STORED / "repair-7"), scenes(8, seed=1) - scenes(8).mean(axis=0)
    pictures = [np.rot90(np.uint8(x / 2 + 128), n) for n, x in enumerate(skyless)]
    assert model.angles(pictures).tolist() == expected["angles"]
    np.testing.assert_allclose(model.angle_confidences(pictures), expected["confidence"], atol=1e-3)
    np.testing.assert_allclose(model.embed(pictures), expected["embedding"], rtol=1e-3, atol=1e-3)


def test_a_stored_repair_whose_pixel_lens_has_low_rank_answers_as_it_did():
    expected = json.loads((STORED / "repair-8.json").read_text())
    model, pictures = rcjax.load(STORED / "repair-8"), [*scenes(2, 1), *scenes(2, 1) // 4]
    assert model.variables["restorer"].stacks[0].pixel_lens.module.rank
    assert model.detect(pictures) == expected["changes"]
    np.testing.assert_allclose(model.embed(pictures), expected["embedding"], rtol=1e-3, atol=1e-3)


def test_a_stored_model_predicts_as_it_did(photos):
    expected = json.loads((STORED / "workdir-1.json").read_text())
    model = rcjax.load(STORED / "workdir-1")
    probabilities = model.predict([photos / colour / "00.png" for colour in model.classes])
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-4)


@pytest.mark.parametrize("name", ["import-graph-1", "import-resnet-1", "import-vit-1"])
def test_a_stored_import_answers_as_it_did_and_knows_its_old_fingerprint(name):
    expected, model = (
        json.loads((STORED / "imports-1.json").read_text())[name],
        rcjax.load(STORED / name),
    )
    np.testing.assert_allclose(model.embed(scenes(1)), expected["embedding"], rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(model.predict(scenes(1)), expected["probabilities"], atol=1e-4)
    assert expected["fingerprint"] in known_as(model)


def test_a_stored_import_that_holds_its_onnx_file_answers_as_it_did():
    expected = json.loads((STORED / "import-onnx-3.json").read_text())
    model = rcjax.load(STORED / "import-onnx-3")
    np.testing.assert_allclose(model.predict(scenes(2)), expected["probabilities"], atol=1e-4)
    means = model.features(scenes(2), "stage1").mean(axis=(1, 2))
    np.testing.assert_allclose(means, expected["stage1"], atol=1e-4)
    assert model.fingerprint == expected["fingerprint"]


def test_a_stored_import_of_sigmoids_gives_labels(tmp_path):
    folder = shutil.copytree(STORED / "import-graph-1", tmp_path / "old")
    note = "It gives each class a sigmoid of its own. rcjax takes a softmax of the same logits."
    record = json.loads((folder / "import.json").read_text())
    (folder / "import.json").write_text(json.dumps(record | {"notes": [note]}))
    expected = json.loads((STORED / "imports-1.json").read_text())["import-graph-1"]
    model = rcjax.load(folder)
    logits = special.logit(model.predict(scenes(1)))
    assert model.task.name == "labels"
    np.testing.assert_allclose(special.softmax(logits), expected["probabilities"], atol=1e-4)
    assert expected["fingerprint"] in known_as(model)


def test_a_stored_repair_and_the_host_that_it_holds_answer_as_they_did():
    """The host is a version 2 import, of a model that takes BGR and gives labels."""
    expected = json.loads((STORED / "repair-3-with-host.json").read_text())
    (held,) = (STORED / "repair-3-with-host").glob("host-*")
    models = {"host": rcjax.load(held), "repair": rcjax.load(held.parent)}
    clean = scenes(2, seed=1)
    pictures = [*clean, *np.uint8(0.3 * clean)]
    assert models["repair"].detect(pictures) == expected["changes"]
    for name, model in models.items():
        np.testing.assert_allclose(model.predict(pictures), expected[name], atol=1e-4)
        assert expected["fingerprint"] in known_as(model)


@pytest.mark.usefixtures("without_pytorch")
def test_a_source_gives_the_host_that_it_did(tmp_path):
    """A repair may name an ONNX file or a hub model, and holds its fingerprint and taps."""
    vit = TorchViT(dino=True).state | {
        "head.weight": np.float32(np.random.default_rng(0).normal(size=(3, 8)))
    }
    config = {"architecture": "vit_tiny_patch16_224", "model_args": {"num_heads": 2}}
    sources = {
        "graph": save_transformer(tmp_path / "m.onnx"),
        "vit": save(tmp_path, vit, config | {"pretrained_cfg": {"input_size": [3, 16, 16]}}),
    }
    for kind, source in sources.items():
        now, then = open_host(source, may_guess=True), open_host(STORED / f"import-{kind}-1")
        assert (identity_of(now).weights, now.taps) == (identity_of(then).weights, then.taps)


def test_a_stored_run_resumes_with_its_optimizer(photos, tmp_path, monkeypatch):
    """The sample was stopped at step 10 of 12, on one device."""
    workdir = shutil.copytree(STORED / "workdir-1", tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(photos, "photos")
    rcjax.train_and_evaluate(tiny_config("photos", model__width=2, train__steps=12), workdir)
    expected = json.loads((STORED / "workdir-1.json").read_text())["final_logits_bias"]
    bias = rcjax.load(workdir).variables["params"]["logits"]["bias"]
    np.testing.assert_allclose(bias, expected, atol=1e-5)


def test_a_stored_fine_tuned_run_predicts_and_resumes_without_its_host(
    photos, tmp_path, monkeypatch
):
    """The sample was stopped at step 10 of 12, on one device."""
    expected = json.loads((STORED / "finetuned-1.json").read_text())
    workdir = shutil.copytree(STORED / "finetuned-1", tmp_path / "run")
    found = rcjax.load(workdir).predict(scenes(2))
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-4)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(photos, "photos")
    rcjax.train_and_evaluate(read_config(workdir), workdir)
    found = rcjax.load(workdir).predict(scenes(2))
    np.testing.assert_allclose(found, expected["final_probabilities"], atol=1e-4)
