import json
import shutil

import jax
import numpy as np
import onnx
import pytest
from PIL import Image

import rcjax
from rcjax.cli import main
from rcjax.data.preprocessing import Preprocessing
from rcjax.exporting import jaxprs
from rcjax.hosts.network_host import NetworkHost
from rcjax.hosts.predictor import predictor_of
from rcjax.models import MODELS
from rcjax.models.vit import ViT
from rcjax.papers.feature_lenses.baselines.oriented import ORN, BackRotationCNN
from rcjax.papers.rccnn import baselines
from tests.helpers import ROOT, python_examples, scenes, sketch_model
from tests.onnx_graphs import save_classifier, save_linear, save_transformer, session

SCALE = {"mean": 0.5, "std": 0.25}
STORED = ROOT / "tests/stored"


def assert_exports(model, file, tolerance=1e-4):
    rcjax.export(model, file)
    model = rcjax.load(model) if not isinstance(model, rcjax.Predictor) else model
    opened, pictures = session(file), [*scenes(4), *np.rot90(scenes(3), axes=(1, 2))]
    squares = np.stack([model.preprocessing.fit(picture) for picture in pictures])
    wanted = {"embedding": model.embed(pictures)}
    wanted |= {"probabilities": model.predict(pictures)} if model.classes else {}
    assert [output.name for output in opened.get_outputs()] == list(wanted)
    for count in (0, 1, 7):
        for found, ours in zip(
            opened.run(None, {"image": squares[:count]}), wanted.values(), strict=True
        ):
            np.testing.assert_allclose(found, ours[:count], atol=tolerance * abs(ours).max())


def untrained(network, size, crop=None, channels=3):
    fit = Preprocessing(size, crop or size, (128.0,) * channels, (64.0,) * channels)
    shapes, rng = (
        jax.eval_shape(network.init, jax.random.key(0), fit.blank_input()),
        np.random.default_rng(0),
    )

    def draw(path, x):
        values = np.float32(rng.normal(size=x.shape) / np.prod(x.shape[:-1] or 4) ** 0.5)
        return np.exp(values) if path[-1].key == "var" else values

    classes = tuple("abc"[: network.num_classes])
    return predictor_of(NetworkHost(network, jax.tree.map_with_path(draw, shapes), fit, classes))


def small(**options):
    return MODELS["small"](num_classes=3, width=2, **options)


NETWORKS = {
    "grey and cropped": lambda: untrained(small(), 13, 10, channels=1),
    "alexnet": lambda: untrained(MODELS["alexnet"](num_classes=3, width=6), 67),
    "headless vit": lambda: untrained(
        ViT(0, 8, depth=1, heads=2, hidden=8, patch=4, positions=3), 18
    ),
    "scale-invariant": lambda: untrained(small(rewrite=baselines.scale_invariant), 12),
    "spatial transformer": lambda: untrained(small(rewrite=baselines.SpatialTransformer(0.3)), 12),
    "oriented": lambda: untrained(ORN(3, 1), 12),
    "back-rotated": lambda: untrained(BackRotationCNN(3, 2), 12),
    "the user's": sketch_model,
    "scaling lens": lambda: rcjax.load(STORED / "lenses-1").at_size(16),
    "xlayer": lambda: STORED / "xlayer-1",
}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_kind_of_model_answers_as_predict_does(name, tmp_path):
    assert_exports(NETWORKS[name](), tmp_path / "model.onnx")


def test_a_model_in_bfloat16_is_written_in_float32(tmp_path):
    assert_exports(untrained(small(dtype=jax.numpy.bfloat16), 12), tmp_path / "model.onnx", 3e-2)


@pytest.mark.every_jax
@pytest.mark.parametrize("save", [save_classifier, save_transformer])
def test_a_graph_of_one_picture_comes_out_for_any_batch_and_goes_in_again(save, tmp_path):
    options = {"classes": list("abcde"), "resize": 19, "interpolation": "bicubic", **SCALE}
    model = rcjax.import_model(save(tmp_path / "in.onnx", batch=1), tmp_path / "mine", **options)
    assert_exports(tmp_path / "mine", tmp_path / "out.onnx")
    again = rcjax.import_model(tmp_path / "out.onnx", tmp_path / "again")
    assert again.classes == model.classes and not again.report["guessed"]
    np.testing.assert_allclose(again.predict(scenes(3)), model.predict(scenes(3)), atol=1e-5)
    np.testing.assert_allclose(again.embed(scenes(3)), model.embed(scenes(3)), atol=1e-4)


@pytest.mark.parametrize("options", [{"resize": 19}, {"squash": True, "interpolation": "bicubic"}])
def test_the_manuals_lines_serve_a_file_as_predict_would(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = rcjax.import_model(
        save_linear("in.onnx"), "mine", classes=list("abcde"), **SCALE, **options
    )
    assert main(["export", "mine", "--out", "repaired.onnx"]) == 0
    Image.fromarray(scenes(1)[0]).resize((47, 30)).save("photo.jpg")
    (lines,) = python_examples("export")
    exec(lines, names := {})
    assert "rcjax" not in lines and len([line for line in lines.splitlines() if line]) == 10
    np.testing.assert_allclose(names["probabilities"], model.predict("photo.jpg")[0], atol=1e-5)
    metadata = session("repaired.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == list("abcde")


def test_a_mismatch_keeps_no_file_and_spares_the_earlier_one(tmp_path, monkeypatch):
    rcjax.export(model := sketch_model(), file := tmp_path / "model.onnx")
    earlier = file.read_bytes()
    monkeypatch.setitem(jaxprs.RULES, "tanh", jaxprs.RULES["sin"])
    with pytest.raises(rcjax.RcjaxError, match="outputs differ"):
        rcjax.export(model, file)
    assert list(tmp_path.iterdir()) == [file] and file.read_bytes() == earlier


def test_the_users_own_onnx_file_is_never_lost(tmp_path):
    graph = onnx.load(save_linear(file := tmp_path / "model.onnx"))
    onnx.helper.set_model_props(graph, {"Image.NominalPixelRange": "Normalized_0_1"})
    file.write_bytes(original := graph.SerializeToString())
    with pytest.raises(rcjax.RcjaxError, match="which is an input"):
        rcjax.export(file, file)
    for _ in range(2):
        rcjax.export(STORED / "workdir-1", file)
    assert [x.read_bytes() for x in tmp_path.glob("*backup*")] == [original]


def test_a_stored_repair_exports_and_a_moved_host_is_found(tmp_path, capsys):
    assert main(["export", str(STORED / "repair-1"), f"--out={tmp_path}/model.onnx"]) == 0
    assert "`embedding`, `probabilities` and `change`" in capsys.readouterr().err
    run = shutil.copytree(STORED / "lenses-1", tmp_path / "run")
    assert main(["export", str(run), f"--host={STORED}/host", f"--out={tmp_path}/model.onnx"]) == 0
