import json

import jax
import numpy as np
import onnx
import pytest
from onnx import helper
from scipy.special import expit, softmax

import rcjax
from rcjax.hosts.host import Tap
from rcjax.models.graph.operators import OPERATORS
from tests.helpers import assert_trees_close, scenes
from tests.onnx_graphs import Sketchpad, residual_features, run, save_classifier, save_transformer

PICTURES = scenes(7)[:, :, :16]
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
X = np.float32((PICTURES / 255 - MEAN) / STD).transpose(0, 3, 1, 2)


@pytest.fixture
def imported(tmp_path):
    """Imports a file or a model, and opens the folder again."""

    def bring(source, **options):
        if isinstance(source, onnx.ModelProto):
            onnx.save(source, source := tmp_path / "model.onnx")
        rcjax.import_model(source, tmp_path / "out", **{"mean": MEAN, "std": STD} | options)
        return rcjax.load(tmp_path / "out")

    return bring


@pytest.mark.parametrize(
    "form",
    [
        {"batch": 1},
        {"last": True, "end": "Softmax"},
        {"end": "LogSoftmax", "batch": 4},
        {"save_as_external_data": True, "location": "weights.data", "size_threshold": 0},
    ],
)
def test_every_form_of_one_network_gives_its_answers(imported, tmp_path, form):
    (logits,) = run(save_classifier(tmp_path / "plain.onnx"), X)
    (embeddings,) = run(save_classifier(tmp_path / "headless.onnx", classes=0), X)
    model = imported(save_classifier(tmp_path / "model.ONNX", format="protobuf", **form))
    np.testing.assert_allclose(model.predict(PICTURES), softmax(logits, axis=1), atol=1e-5)
    np.testing.assert_allclose(model.embed(PICTURES), embeddings, atol=1e-4)
    assert model.host.has_translation


@pytest.mark.parametrize("batch", [1, 3, "batch"])
def test_a_transformer_has_taps_on_its_tokens_whatever_its_batch(imported, tmp_path, batch):
    (logits,) = run(save_transformer(tmp_path / "free.onnx", "batch"), X)
    model = imported(save_transformer(tmp_path / "model.onnx", batch))
    np.testing.assert_allclose(model.predict(PICTURES), softmax(logits, axis=1), atol=1e-5)
    assert model.host.taps == (Tap("stage1", (4, 4)), Tap("stage2", (4, 4)))
    assert model.embed(PICTURES).shape == (7, 8) and model.host.has_translation


@pytest.mark.every_jax
@pytest.mark.parametrize("in_jax", [False, True])
def test_the_taps_are_the_stages_and_the_network_goes_on_from_each(imported, in_jax):
    pad = Sketchpad()
    x, stages = residual_features(pad)
    ends = {"logits": pad("Gemm", x, pad.weights(12, 5))} | {
        f"map{i}": x for i, x in enumerate(stages)
    }
    logits, *maps = run(graph := pad.model(["n", 3, 16, 16], ends), X)
    host = imported(graph, output="logits").host
    host = host.in_jax() if in_jax else host

    @jax.jit
    def resumed(x):
        features = host.run(host.variables, x)
        return features, [
            host.run(host.variables, features[t.name], after=t.name) for t in host.taps
        ]

    features, later = resumed(X.transpose(0, 2, 3, 1))
    assert [tap.name for tap in host.taps] == ["stage1", "stage2", "stage3"]
    for tap, wanted, rest in zip(host.taps, maps, later, strict=True):
        np.testing.assert_allclose(features[tap.name], wanted.transpose(0, 2, 3, 1), atol=1e-4)
        np.testing.assert_array_equal(tap.read(features).clip(0), features[tap.name])
        assert tap.read(features).min() < 0 and tap.name not in rest
        np.testing.assert_allclose(rest["logits"], logits, atol=1e-4)


@pytest.mark.every_jax
def test_its_gradient_is_the_slope_that_onnx_runtime_shows(imported, tmp_path):
    host = imported(file := save_transformer(tmp_path / "model.onnx")).host.in_jax()
    step = np.random.default_rng(0).normal(0, 1e-3, X[:1].shape).astype(np.float32)
    gradient = jax.jit(
        jax.grad(lambda x: host.run(host.variables, x.transpose(0, 2, 3, 1))["logits"][0, 0])
    )
    slope = (run(file, X[:1] + step)[0] - run(file, X[:1] - step)[0])[0, 0] / 2
    assert np.vdot(gradient(X[:1]), step) == pytest.approx(slope, rel=0.02)


@pytest.mark.parametrize("declared", [[16, 48], [16, "w"]])
def test_an_input_that_is_not_square_is_predicted_tapped_and_exported(imported, tmp_path, declared):
    pad = Sketchpad()
    x, stages = residual_features(pad)
    ends = {"logits": pad("Gemm", x, pad.weights(12, 5)), "features": stages[1]}
    graph = pad.model(["n", 3, *declared], ends)
    logits, features = run(graph, np.tile(X, 3))
    model = imported(graph, **{} if declared == [16, 48] else {"size": (16, 48)})
    wide, wanted = np.tile(PICTURES, (1, 1, 3, 1)), softmax(logits, axis=1)
    taller = np.pad(wide, [(0, 0), (3, 3), (0, 0), (0, 0)])
    np.testing.assert_allclose(model.predict(taller), wanted, atol=1e-5)
    np.testing.assert_allclose(
        model.features(wide, "stage2"), np.moveaxis(features, 1, 3), atol=1e-4
    )
    if declared == [16, 48]:
        rcjax.export(model, file := tmp_path / "served.onnx")
        np.testing.assert_allclose(run(file, wide)[1], wanted, atol=1e-5)
        assert rcjax.load(file).fingerprint == model.fingerprint


def test_tokens_form_a_grid_with_the_proportions_of_the_input(imported, tmp_path):
    model = imported(save_transformer(tmp_path / "model.onnx", size=(8, 32)))
    assert model.host.taps == (Tap("stage1", (2, 8)), Tap("stage2", (2, 8)))


def test_a_map_as_deep_as_it_is_wide_keeps_its_channels_apart(imported):
    pad = Sketchpad()
    cube = pad("Tanh", pad.conv("x", 3, 16))
    pooled = pad("Flatten", pad("GlobalAveragePool", cube))
    _, wanted = run(
        graph := pad.model(
            ["n", 3, 16, 16], {"logits": pad("Gemm", pooled, pad.weights(16, 5)), "cube": cube}
        ),
        X,
    )
    model = imported(graph, output="logits")
    np.testing.assert_allclose(
        model.features(PICTURES, model.host.taps[-1].name), wanted.transpose(0, 2, 3, 1), atol=1e-4
    )


def test_a_graph_that_ends_in_an_embedding_has_no_classes(imported, tmp_path):
    file = save_classifier(tmp_path / "model.onnx", classes=0)
    model = imported(file)
    np.testing.assert_allclose(model.embed(PICTURES), run(file, X)[0], atol=1e-4)
    with pytest.raises(rcjax.RcjaxError, match="no classifier"):
        model.predict(PICTURES)
    projected = save_classifier(tmp_path / "projected.onnx")
    model = imported(projected, embedding=True)
    np.testing.assert_allclose(model.embed(PICTURES), run(projected, X)[0], atol=1e-4)


@pytest.mark.parametrize("end", [None, "Sigmoid"])
def test_one_logit_is_two_classes(imported, tmp_path, end):
    (logit,) = run(save_classifier(tmp_path / "plain.onnx", classes=1), X)
    model = imported(
        save_classifier(tmp_path / "m.onnx", classes=1, end=end), classes=["no", "yes"]
    )
    np.testing.assert_allclose(model.predict(PICTURES), expit(logit * [[-1, 1]]), atol=1e-5)


def test_a_softmax_that_is_spelled_out_is_not_taken_twice(imported):
    pad = Sketchpad()
    x = pad("Exp", pad("Gemm", residual_features(pad)[0], pad.weights(12, 5)))
    graph = pad.model(["n", 3, 16, 16], {"y": pad("Div", x, pad("ReduceSum", x, [1]))})
    np.testing.assert_allclose(imported(graph).predict(PICTURES), run(graph, X)[0], atol=1e-5)


def test_a_grey_graph_that_declares_no_shape(imported, tmp_path):
    graph = onnx.load(save_classifier(tmp_path / "grey.onnx", channels=1))
    for side in graph.graph.input[0].type.tensor_type.shape.dim:
        side.dim_param = "any"
    model, grey = imported(graph, size=12, mean=0.5, std=0.25), PICTURES[:, :12, :12, :1]
    (logits,) = run(graph, np.float32(grey / 255 - 0.5).transpose(0, 3, 1, 2) * 4)
    np.testing.assert_allclose(model.predict(grey), softmax(logits, axis=1), atol=1e-5)
    with pytest.raises(rcjax.RcjaxError, match="only 12 px"):
        model.at_size(16).predict(grey)


def test_a_graph_in_half_precision_with_a_constant_branch(imported):
    pad = Sketchpad()
    x = pad("Conv", "x", np.float16(pad.weights(5, 3, 16, 16)))
    branches = {
        f"{name}_branch": helper.make_graph(
            [helper.make_node(operator, [x], [name])],
            name,
            [],
            [helper.make_empty_tensor_value_info(name)],
        )
        for name, operator in {"then": "Neg", "else": "Abs"}.items()
    }
    x = pad("If", pad("Greater", pad("Gather", pad("Shape", x), 1), 2), **branches)
    graph = pad.model(["n", 3, 16, 16], {"logits": pad("Flatten", x)}, np.float16)
    (logits,) = run(graph, np.float16(X))
    np.testing.assert_allclose(
        imported(graph).predict(PICTURES), softmax(np.float32(logits), axis=1), atol=1e-2
    )


def test_half_precision_moves_neither_the_taps_nor_the_logits(imported, tmp_path):
    graph = onnx.load(file := save_classifier(tmp_path / "single.onnx", end="Softmax"))
    single = imported(file)
    for tensor in graph.graph.initializer:
        half = np.float16(onnx.numpy_helper.to_array(tensor))
        tensor.CopyFrom(onnx.numpy_helper.from_array(half, tensor.name))
    graph.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    x = X.transpose(0, 2, 3, 1)
    wanted, found = (jax.jit(m.host.run)(m.variables, x) for m in (single, imported(graph)))
    assert_trees_close(found, wanted, 1e-2)


def test_a_folder_from_optimum_brings_its_processor_and_classes(tmp_path):
    save_classifier(tmp_path / "model.onnx", classes=2)
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "vit", "id2label": {"0": "a", "1": "b"}})
    )
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"size": 16}))
    model = rcjax.load(tmp_path)
    assert (model.classes, model.preprocessing.mean, model.preprocessing.squash) == (
        ("a", "b"),
        (127.5,) * 3,
        True,
    )


def with_input(shape, dtype=np.float32):
    pad = Sketchpad()
    return pad.model(shape, {"y": pad("Flatten", "x")}, dtype)


def ending_with(operator, *constants, **attributes):
    pad = Sketchpad()
    return pad.model(
        [1, 3, 8, 8], {"y": pad(operator, pad.conv("x", 3, 4), *constants, **attributes)}
    )


def huge_constant(*maker):
    pad = Sketchpad()
    total = pad("ReduceSum", pad(*maker, [10**5] * 2), keepdims=0)
    return pad.model([1, 3, 4, 4], {"y": pad("Add", "x", total)})


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (ending_with("Warp", domain="me"), {}, "can't run it.*Warp"),
        (ending_with("QuantizeLinear", 0.1), {}, "--task raw"),
        (with_input([1, 3, 8, 4]), {"size": (4, 8)}, "only pictures of 8x4 px, not 4x8"),
        (with_input([1, 4, 8, 8]), {}, "1 or 3 channels"),
        (with_input(["n", 77], np.int64), {}, r"int64 \[\?, 77\]"),
        (with_input([1, 3, 8, 8]), {"size": 9}, "only pictures of 8 px"),
        (with_input([1, 8, 8, 3], np.uint8), {}, "takes no --mean"),
        (ending_with("Relu"), {}, "neither scores nor a vector"),
        (ending_with("Reshape", [1, 7]), {}, "can't run.*Reshape|Reshape.*can't run"),
        (ending_with("Add", "lost"), {}, "'lost'"),
        (ending_with("Gemm", np.full((4, 4), np.nan)), {}, "Gemm"),
        (ending_with("Flatten"), {"classes": ["one", "two"]}, "256 outputs, but 2 classes"),
        (huge_constant("ConstantOfShape"), {}, "has over"),
        (huge_constant("Expand", 1.0), {}, "has over"),
    ],
)
def test_an_unsuitable_graph_is_refused_and_leaves_nothing(
    imported, tmp_path, graph, options, message
):
    with pytest.raises(rcjax.RcjaxError, match=message):
        imported(graph, **options)
    assert not (tmp_path / "out").exists()


def test_a_map_is_averaged_if_it_is_said_to_be_an_embedding(imported):
    graph = ending_with("Relu")
    found = imported(graph, embedding=True).embed(PICTURES[:1, :8, :8])
    np.testing.assert_allclose(found, run(graph, X[:1, :, :8, :8])[0].mean((2, 3)), atol=1e-5)


def test_a_translation_that_differs_from_onnx_runtime_is_not_used(imported, tmp_path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Relu", lambda x: jax.nn.leaky_relu(x, 0.02))
    for end in (None, "Softmax"):
        host = imported(save_classifier(tmp_path / "model.onnx", end=end)).host
        with pytest.raises(rcjax.RcjaxError, match="doesn't match ONNX Runtime's"):
            host.in_jax()


def test_a_file_cut_anywhere_gives_one_clear_error(imported, tmp_path):
    content = save_classifier(file := tmp_path / "model.onnx").read_bytes()
    for length in [
        0,
        1,
        2,
        len(content) - 1,
        len(content) - 6,
        *np.random.default_rng(0).integers(len(content), size=8),
    ]:
        file.write_bytes(content[:length])
        with pytest.raises(rcjax.RcjaxError, match="fetch it again"):
            imported(file)


@pytest.mark.parametrize(
    "location", ["../secret", "ABSOLUTE", "link", "up/secret", "inner/../../secret"]
)
@pytest.mark.parametrize("in_a_node", [False, True])
def test_external_data_outside_the_folder_is_never_read(imported, tmp_path, location, in_a_node):
    (folder := tmp_path / "model").mkdir()
    (secret := tmp_path / "secret").write_bytes(bytes(4096))
    (folder / "link").symlink_to(secret)
    (folder / "up").symlink_to(tmp_path)
    graph = ending_with("Flatten")
    tensor = graph.graph.initializer[1]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {
        "location": location.replace("ABSOLUTE", str(secret)),
        "length": "16",
    }.items():
        tensor.external_data.add(key=key, value=value)
    if in_a_node:
        graph.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
        del graph.graph.initializer[1]
    (folder / "model.onnx").write_bytes(graph.SerializeToString())
    with pytest.raises(rcjax.RcjaxError, match="outside its own folder"):
        imported(folder / "model.onnx")


def test_external_data_in_the_hubs_cache_and_when_it_is_missing(imported, tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    save_classifier(tmp_path / "blobs/m.onnx", save_as_external_data=True, location="m.data")
    for name, blob in {"m.onnx": "1", "m.data": "2"}.items():
        (tmp_path / "snapshot" / name).symlink_to(
            (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        )
    assert len(imported(tmp_path / "snapshot/m.onnx").classes) == 5
    (tmp_path / "blobs/2").write_bytes(b"short")
    with pytest.raises(rcjax.RcjaxError, match="cut short"):
        imported(tmp_path / "snapshot/m.onnx")
    (tmp_path / "blobs/2").unlink()
    with pytest.raises(rcjax.RcjaxError, match=r"'m\.data', which is missing"):
        imported(tmp_path / "snapshot/m.onnx")
