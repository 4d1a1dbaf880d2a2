"""An ONNX file's outputs keep their meaning, and its metadata is read."""

import csv
import json

import numpy as np
import onnx
import pytest
from scipy.special import expit, softmax

import rcjax
from rcjax.cli import main
from tests.helpers import scenes, write_pictures
from tests.onnx_graphs import Sketchpad, run, session

PICTURES = scenes(5)[:, :, :16]
X = np.float32(PICTURES / 255).transpose(0, 3, 1, 2)
SCALE = {"mean": 0, "std": 1}


def graph_of(ends, **metadata):
    """`ends` makes the outputs from the pad, three logits, the pooled features and the last map."""
    pad = Sketchpad()
    maps = pad("Relu", pad.conv("x", 3, 12, stride=4))
    pooled = pad("Flatten", pad("GlobalAveragePool", maps))
    logits = pad("Gemm", pooled, pad.weights(12, 3))
    model = pad.model(["n", 3, 16, 16], ends(pad, logits, pooled, maps))
    onnx.helper.set_model_props(model, metadata)
    return model


def plain(name="logits", **metadata):
    return graph_of(lambda pad, x, *_: {name: x}, **metadata)


@pytest.fixture
def bring(tmp_path):
    def bring(graph, **options):
        onnx.save(graph, tmp_path / "model.onnx")
        bring.summary = rcjax.import_model(
            tmp_path / "model.onnx", tmp_path / "mine", **options
        ).report["summary"]
        return rcjax.load(tmp_path / "mine")

    return bring


AS_GIVEN = {
    "sigmoids": (lambda pad, x: pad("Sigmoid", x), {}, "labels"),
    "joined sigmoids": (
        lambda pad, x: pad("Concat", *[pad("Sigmoid", x)] * 2, axis=1),
        {},
        "labels",
    ),
    "a softmax for each of two heads": (
        lambda pad, x: pad(
            "Flatten", pad("Softmax", pad("Reshape", pad("Concat", x, x, axis=1), [-1, 3, 2]))
        ),
        {},
        "labels",
    ),
    "a softmax as labels": (lambda pad, x: pad("Softmax", x), {"task": "labels"}, "labels"),
    "values": (lambda pad, x: pad("Add", x, 37.1), {"task": "values"}, "values"),
    "bounded values": (lambda pad, x: pad("Sigmoid", x), {"task": "values"}, "values"),
    "one value": (lambda pad, x: pad("Slice", x, [0], [1], [1]), {"task": "values"}, "values"),
}


@pytest.mark.parametrize("kind", AS_GIVEN)
def test_scores_and_values_come_out_as_the_file_gives_them(kind, bring):
    end, options, task = AS_GIVEN[kind]
    (wanted,) = run(graph := graph_of(lambda pad, x, *_: {"y": end(pad, x)}), X)
    model = bring(graph, **SCALE, **options)
    assert model.task.name == task and len(model.classes) == wanted.shape[1]
    assert model.host.has_translation
    np.testing.assert_allclose(model.predict(PICTURES), wanted, atol=1e-5)


@pytest.mark.parametrize("kind", ["sigmoids", "values"])
def test_an_export_keeps_the_task(kind, bring, tmp_path):
    end, options, task = AS_GIVEN[kind]
    (wanted,) = run(graph := graph_of(lambda pad, x, *_: {"y": end(pad, x)}), X)
    model = bring(graph, **SCALE, **options)
    rcjax.export(model, file := tmp_path / "served.onnx")
    name = {"labels": "scores", "values": "values"}[task]
    np.testing.assert_allclose(session(file).run([name], {"image": PICTURES})[0], wanted, atol=1e-5)
    again = rcjax.load(file)
    assert (again.task, again.fingerprint) == (model.task, model.fingerprint)
    np.testing.assert_allclose(again.predict(PICTURES), wanted, atol=1e-5)


def test_logits_of_labels_get_a_sigmoid_each(bring):
    found = bring(plain(), **SCALE, task="labels").predict(PICTURES)
    np.testing.assert_allclose(found, expit(run(plain(), X)[0]), atol=1e-5)


def test_sigmoids_that_are_said_to_be_classes_become_a_softmax_of_their_logits(bring):
    model = bring(graph_of(lambda pad, x, *_: {"y": pad("Sigmoid", x)}), **SCALE, task="classes")
    np.testing.assert_allclose(model.predict(PICTURES), softmax(run(plain(), X)[0], 1), atol=1e-5)


def test_predict_writes_a_column_for_each_value(bring, tmp_path):
    bring(plain(), **SCALE, task="values", classes=["=age", "path", "tilt"])
    photos = write_pictures(tmp_path / "photos", PICTURES)
    assert main(["predict", str(tmp_path / "mine"), str(photos), f"--out={tmp_path}/a.csv"]) == 0
    header, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert header == ["path", "'=age", "values.path", "tilt"]
    np.testing.assert_allclose(np.float32(np.array(rows)[:, 1:]), run(plain(), X)[0], atol=1e-5)


def test_the_main_output_is_used_and_the_others_are_named(bring):
    graph = graph_of(
        lambda pad, x, pooled, _: {"aux_logits": pad("Neg", x), "output": x, "feat": pooled}
    )
    other, logits, pooled = run(graph, X)
    np.testing.assert_allclose(
        bring(graph, **SCALE).predict(PICTURES), softmax(logits, 1), atol=1e-5
    )
    assert "uses the output 'output', and not 'aux_logits', 'feat'" in bring.summary
    found = bring(graph, **SCALE, output="aux_logits").predict(PICTURES)
    np.testing.assert_allclose(found, softmax(other, 1), atol=1e-5)
    found = bring(graph, **SCALE, task="embedding").embed(PICTURES)
    np.testing.assert_allclose(found, pooled, atol=1e-5)


def detections(pad, maps):
    grid = pad("Reshape", pad.conv(maps, 12, 7), [-1, 7, 16])
    return pad("Transpose", pad("Concat", grid, pad("Sigmoid", grid), axis=2), perm=[0, 2, 1])


ULTRALYTICS = {"task": "classify", "imgsz": "[16, 16]", "names": "{0: 'a', 1: \"b's\", 2: 'c'}"}
REFUSED = {
    "two heads": (
        graph_of(lambda pad, x, *_: {"colour": x, "shape": pad("Neg", x)}),
        "--output NAME",
    ),
    "one number": (
        graph_of(lambda pad, x, pooled, _: {"y": pad("Gemm", pooled, pad.weights(12, 1))}),
        "--task values or --task classes",
    ),
    "an author's name": (plain("keypoints"), "what its output 'keypoints' means"),
    "a segmenter with a vector": (
        graph_of(lambda pad, x, _, maps: {"out": pad.conv(maps, 12, 2), "logits": x}),
        "a segmenter",
    ),
    "a detector": (graph_of(lambda pad, *x: {"output": detections(pad, x[2])}), "a detector"),
    "a detector's grid": (graph_of(lambda pad, *x: {"grid": pad.conv(x[2], 12, 7)}), "a detector"),
    "a detector by its metadata": (plain(**ULTRALYTICS | {"task": "pose"}), "a detector"),
    "damaged metadata": (plain(**ULTRALYTICS | {"names": "{0: 'a'"}), "metadata are damaged"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_is_not_plain_is_refused(kind, bring, tmp_path):
    graph, message = REFUSED[kind]
    for options in [{}, {"task": "embedding"}] if "detector" in kind else [{}]:
        with pytest.raises(rcjax.RcjaxError, match=message) as error:
            bring(graph, **SCALE, **options)
        assert "to average it" not in str(error.value) and not (tmp_path / "mine").exists()


@pytest.mark.parametrize(
    ("metadata", "options", "inputs"),
    [
        (ULTRALYTICS, {}, X),
        ({"Image.NominalPixelRange": "Normalized_1_1"}, {}, 2 * X - 1),
        (
            {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"},
            {},
            255 * X[:, ::-1],
        ),
        (
            {},
            {"bgr": True, "mean": [0.1, 0.5, 0.9], "std": 1},
            X[:, ::-1] - np.float32([0.1, 0.5, 0.9])[:, None, None],
        ),
    ],
)
def test_it_is_fed_as_its_metadata_or_its_user_says(metadata, options, inputs, bring, tmp_path):
    model = bring(graph := plain(**metadata), **options)
    (logits,) = run(graph, inputs)
    np.testing.assert_allclose(model.features(PICTURES, "logits"), logits, rtol=1e-4, atol=1e-4)
    assert model.classes == (("a", "b's", "c") if "names" in metadata else ("0", "1", "2"))
    rcjax.export(model, file := tmp_path / "served.onnx")
    (served,) = session(file).run(["probabilities"], {"image": PICTURES})
    np.testing.assert_allclose(served, softmax(logits, axis=1), atol=1e-4)
    assert json.loads(session(file).get_modelmeta().custom_metadata_map["mode"]) == "RGB"


@pytest.mark.parametrize(("count", "names"), [(1000, "imagenet"), (1001, "background+imagenet")])
def test_a_thousand_outputs_are_imagenets_only_when_that_is_said(count, names, bring):
    graph = graph_of(
        lambda pad, _, pooled, maps: {"y": pad("Gemm", pooled, pad.weights(12, count))}
    )
    assert bring(graph, **SCALE).classes[-1] == str(count - 1)
    assert bring(graph, **SCALE, classes=names).classes[count - 1000] == "tench, Tinca tinca"
