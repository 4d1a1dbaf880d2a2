import json

import jax.numpy as jnp
import numpy as np
import pytest
from onnx import helper, numpy_helper
from safetensors.numpy import save_file
from scipy.special import expit, softmax

import rcjax
from rcjax.cli import main
from rcjax.hosts.classes import Numbers
from rcjax.papers.opening import open_host
from tests.helpers import write_classes
from tests.torch_in_numpy import MEAN, STD, TIMM, TRANSFORMERS, TorchResNet, save

pytestmark = pytest.mark.usefixtures("without_pytorch")
PICTURE = np.random.default_rng(1).integers(0, 256, (40, 40, 3), np.uint8)


@pytest.mark.parametrize(
    ("layout", "bottleneck"), [("timm", False), ("transformers", True), ("torchvision", True)]
)
def test_imported_weights_compute_what_pytorch_would(tmp_path, layout, bottleneck):
    reference = TorchResNet(bottleneck)
    picture = np.random.default_rng(1).integers(0, 256, (40, 40, 3), np.uint8)
    pixels = (picture / 255 - MEAN) / STD
    if layout == "timm":
        model = rcjax.load(save(tmp_path, reference.state, TIMM))
        assert model.classes == ("tench, Tinca tinca", "cat", "dog")
    elif layout == "transformers":
        model = rcjax.load(save(tmp_path, reference.transformers_state, TRANSFORMERS))
        assert model.classes == ("tench", "cat", "dog")
    else:
        save_file(
            {f"module.{k}": v for k, v in reference.state.items()}, tmp_path / "m.safetensors"
        )
        steps = {"size": 224, "resize": 256, "mean": MEAN, "std": STD}
        model = rcjax.import_model(tmp_path / "m.safetensors", tmp_path / "out", **steps)
        picture = np.random.default_rng(1).integers(0, 256, (256, 259, 3), np.uint8)
        pixels = (picture[16:240, 18:242] / 255 - MEAN) / STD
    logits, expected = np.log(model.predict(picture)[0]), reference(pixels)
    np.testing.assert_allclose(logits - logits[0], expected - expected[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("config", "edit", "message"),
    [
        (TIMM | {"architecture": "resnet50d"}, {}, "architecture is resnet50d"),
        (TIMM | {"global_pool": "max"}, {}, "global_pool is 'max'"),
        (TIMM | {"model_args": {"act_layer": "silu"}}, {}, "silu"),
        (TIMM | {"label_names": ["one"]}, {}, "3 outputs, but 1 classes"),
        (
            {"model_type": "swin", "architectures": ["SwinModel"]},
            {},
            r'SwinModel.*pip install "rcjax\[torch\]"',
        ),
        (TRANSFORMERS | {"downsample_in_bottleneck": True}, {}, "downsample_in_bottleneck"),
        (TIMM, {"layer1.0.se.fc1.weight": np.ones(1)}, r"layer1\.0\.se\.fc1"),
        (TIMM, {"layer2.0.conv2.weight": np.ones((4, 1, 3, 3))}, r"layer2\.0\.conv2.*shape"),
        (TIMM, {"layer4.1.bn2.bias": None}, r"no tensor layer4\.1\.bn2\.bias"),
        (TIMM, {"fc.weight": None}, r"no tensor fc\.weight"),
        (TIMM | {"pretrained_cfg": {"input_size": 224}}, {}, "input_size"),
        (TIMM | {"pretrained_cfg": {"crop_pct": 0}}, {}, "crop_pct"),
        (TIMM | {"pretrained_cfg": {"mean": None}}, {}, "mean"),
        (TIMM | {"pretrained_cfg": {"interpolation": "sharp"}}, {}, "interpolation"),
        (TIMM | {"pretrained_cfg": {"crop_mode": "border"}}, {}, "a border"),
        (TIMM, {"conv1.weight": np.ones((2, 3, 3, 3))}, "3 x 3, as in ResNets for CIFAR"),
        (TRANSFORMERS | {"id2label": {"a": "cat"}}, {}, "id2label"),
        ([], {}, "architecture is not stated"),
    ],
)
def test_anything_else_is_refused_by_name(tmp_path, config, edit, message):
    state = {k: v for k, v in (TorchResNet(False).state | edit).items() if v is not None}
    with pytest.raises(rcjax.RcjaxError, match=message):
        rcjax.load(save(tmp_path, state, config))


@pytest.mark.parametrize(
    ("name", "message"),
    [("m.pth", "takes PyTorch"), ("m.h5", "to ONNX first"), ("m.safetensors", "damaged")],
)
def test_other_files_are_refused(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"not weights")
    with pytest.raises(rcjax.RcjaxError, match=message):
        rcjax.load(tmp_path / name)


@pytest.fixture(scope="module")
def resnet():
    return {name: x for name, x in TorchResNet(False).state.items() if x.ndim}


def under(prefix, state):
    return {prefix + name: x for name, x in state.items()}


def without_head(state):
    return {name: x for name, x in state.items() if not name.startswith("fc.")}


def opened(folder, state, **options):
    save_file(state, file := folder / "weights.safetensors")
    return rcjax.import_model(file, folder / "out", size=32, mean=0.5, std=0.5, **options)


@pytest.mark.parametrize(
    "names", [{"0": "LABEL_0", "1": "LABEL_1", "2": "LABEL_2"}, {"1": "a", "2": "b", "3": "c"}]
)
def test_names_that_are_made_up_or_have_no_output_are_no_names(tmp_path, names):
    config = TRANSFORMERS | {"id2label": names}
    model = rcjax.load(save(tmp_path, TorchResNet(False).transformers_state, config))
    assert model.classes == ("0", "1", "2") and isinstance(model.classes, Numbers)


@pytest.mark.parametrize(
    ("library", "problem", "finish"),
    [
        ("transformers", "multi_label_classification", expit),
        ("timm", "regression", lambda x: x),
        ("transformers", "single_label_classification", softmax),
    ],
)
def test_the_problem_type_says_what_the_outputs_mean(tmp_path, library, problem, finish):
    """Transformers also wraps timm's models, and then adds its settings to their config."""
    reference = TorchResNet(False)
    state, config = (
        (reference.state, TIMM)
        if library == "timm"
        else (reference.transformers_state, TRANSFORMERS)
    )
    model = rcjax.load(save(tmp_path, state, config | {"problem_type": problem}))
    wanted = finish(reference((PICTURE / 255 - MEAN) / STD))
    np.testing.assert_allclose(model.predict(PICTURE)[0], wanted, atol=1e-4)


def test_one_output_is_a_value_only_if_the_config_says_so(tmp_path):
    head = {"classifier.1.weight": np.zeros((1, 16)), "classifier.1.bias": np.float32([37.1])}
    state, config = (
        TorchResNet(False).transformers_state | head,
        TRANSFORMERS | {"id2label": {"0": "age"}},
    )
    model = rcjax.load(save(tmp_path, state, config | {"problem_type": "regression"}))
    assert model.classes == ("age",) and model.predict(PICTURE)[0] == pytest.approx([37.1])
    with pytest.raises(rcjax.RcjaxError, match="--task values or --task classes"):
        rcjax.load(save(tmp_path, state, config))


def test_a_base_model_lends_neither_its_task_nor_its_names(tmp_path):
    state = TorchResNet(False).transformers_state
    (base := tmp_path / "base").mkdir()
    save(base, state, TRANSFORMERS | {"problem_type": "regression"})
    model = opened(tmp_path, state, arch=str(base))
    assert model.classes == ("0", "1", "2") and model.predict(PICTURE).sum() == pytest.approx(1)


@pytest.mark.parametrize("name", ["", "model.onnx"])
def test_an_optimum_folder_has_the_task_and_the_pixels_of_its_configs(tmp_path, name):
    nodes = [
        helper.make_node("GlobalAveragePool", ["pixel_values"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weight"], ["logits"]),
    ]
    ends = {"pixel_values": [1, 3, 8, 8], "logits": [1, 3]}
    ends = [[helper.make_tensor_value_info(end, 1, shape)] for end, shape in ends.items()]
    weight = numpy_helper.from_array(np.eye(3, dtype=np.float32), "weight")
    graph = helper.make_graph(nodes, "net", *ends, [weight])
    graph = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    config = {"model_type": "mobilevit", "problem_type": "multi_label_classification"}
    (save(tmp_path, {}, config, {"size": 8, "crop_size": 8}) / "model.safetensors").unlink()
    (tmp_path / "model.onnx").write_bytes(graph.SerializeToString())
    red = np.full((8, 8, 3), [255, 0, 0], np.uint8)
    assert rcjax.load(tmp_path / name).predict(red)[0] == pytest.approx(expit([0, 0, 1]), abs=1e-5)


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        ({"model_type": "detr"}, "is detr, like a detector"),
        ({"model_type": "rt_detr", "architectures": ["RTDetrForObjectDetection"]}, "a detector"),
        ({"model_type": "eomt", "architectures": ["EomtForUniversalSegmentation"]}, "a segmenter"),
    ],
)
def test_a_config_of_a_detector_or_a_segmenter_is_refused_before_its_weights(
    tmp_path, config, kind
):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(rcjax.RcjaxError, match=kind):
        rcjax.load(tmp_path)
    with pytest.raises(rcjax.RcjaxError, match=kind):
        opened(tmp_path, {}, arch=str(tmp_path))


@pytest.mark.parametrize(
    ("tensor", "options", "kind"),
    [
        ("rpn.head.cls_logits.weight", {"key": "backbone"}, "a detector"),
        ("classifier.0.convs.0.0.weight", {"arch": "resnet18"}, "a segmenter"),
        ("classifier.4.weight", {}, "a segmenter"),
        ("other", {"arch": "fasterrcnn_resnet50_fpn"}, "a detector"),
        ("other", {"arch": "torchvision:deeplabv3_resnet50"}, "a segmenter"),
    ],
)
def test_a_detector_or_a_segmenter_is_never_its_backbone(tmp_path, resnet, tensor, options, kind):
    state = under("backbone.", without_head(resnet)) | {tensor: np.ones((3, 16, 1, 1))}
    with pytest.raises(rcjax.RcjaxError, match=kind):
        opened(tmp_path, state, **options)


@pytest.mark.parametrize(
    ("tag", "is_imagenet"),
    [("a1_in1k", True), ("fb_in22k_ft_in1k_384", True), ("in1k_ft_birds", False), (None, False)],
)
def test_only_timms_tag_gives_imagenets_names(tmp_path, resnet, tag, is_imagenet):
    settings = TIMM["pretrained_cfg"] | {"tag": tag, "origin_url": "https://example.org/in1k"}
    config = {"architecture": "resnet18", "num_classes": 1000, "pretrained_cfg": settings}
    head = {"fc.weight": np.zeros((1000, 16)), "fc.bias": np.zeros(1000)}
    model = rcjax.load(save(tmp_path, resnet | head, config))
    assert model.classes[1] == ("goldfish, Carassius auratus" if is_imagenet else "1")


def test_timms_model_args_are_followed(tmp_path, resnet):
    arguments = {"num_classes": 3, "in_chans": 3, "global_pool": "avg", "drop_rate": 0.1}
    config = {
        "architecture": "resnet18",
        "model_args": arguments,
        "pretrained_cfg": TIMM["pretrained_cfg"],
    }
    model = rcjax.load(save(tmp_path, resnet, config))
    assert (model.classes, model.preprocessing.size) == (("0", "1", "2"), 40)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda s: under("model.", s),
        lambda s: under("state_dict.net._orig_mod.module.0.", s) | {"loss.weight": np.ones(3)},
        lambda s: {name.replace("layer1.", "layer1._orig_mod."): x for name, x in s.items()},
        lambda s: {name.replace("fc.", "fc.1."): x for name, x in s.items()},
        lambda s: under(
            "m.",
            {n.replace("fc.", "head.") if "fc." in n else f"body.{n}": x for n, x in s.items()},
        ),
        lambda s: under("ema.", s) | under("model.", s),
        lambda s: {name.replace("fc.", "last_linear."): x for name, x in s.items()},
        lambda s: {name if "fc." in name else f"net.body.{name}": x for name, x in s.items()},
    ],
)
def test_wrapped_keys_load_as_the_plain_ones_do(tmp_path, resnet, wrap):
    assert opened(tmp_path, wrap(resnet)).fingerprint == opened(tmp_path, resnet).fingerprint


@pytest.mark.parametrize(("prefix", "key"), [("model.", "model"), ("", ".")])
def test_one_of_several_copies_must_be_chosen(tmp_path, resnet, prefix, key):
    averaged = {name: x / 2 for name, x in resnet.items()}
    both = under(prefix, resnet) | under("model_ema.", averaged)
    with pytest.raises(rcjax.RcjaxError, match=f"--key {key} or --key model_ema"):
        opened(tmp_path, both)
    for each, state in {key: resnet, "model_ema": averaged}.items():
        assert opened(tmp_path, both, key=each).fingerprint == opened(tmp_path, state).fingerprint
    with pytest.raises(rcjax.RcjaxError, match=r"nothing under the key 'ema'\. It has \w+, "):
        opened(tmp_path, both, key="ema")


@pytest.mark.parametrize("prefix", ["", "body."])
def test_a_last_layer_of_any_other_name_needs_a_task(tmp_path, resnet, prefix):
    state = {n.replace("fc.", "proj.") if "fc." in n else prefix + n: x for n, x in resnet.items()}
    with pytest.raises(rcjax.RcjaxError, match=r"last layer, proj, gives.*--task"):
        opened(tmp_path, state)
    assert (
        opened(tmp_path, state, task="classes").fingerprint == opened(tmp_path, resnet).fingerprint
    )


def test_layers_that_cannot_be_placed_are_never_dropped(tmp_path, resnet):
    two_layers = {"fc.0.weight": np.ones((5, 16)), "fc.2.weight": np.ones((3, 5))}
    with pytest.raises(rcjax.RcjaxError, match="fc has several layers"):
        opened(tmp_path, without_head(resnet) | two_layers)
    pooled = {"pool.p": np.ones(1), "head.weight": np.ones((3, 16))}
    for body, beside, named in [
        (without_head(resnet), two_layers, r"fc\.0, fc\.2"),
        (without_head(resnet), pooled, r"head, pool\.p"),
        (resnet, {"last.weight": np.ones((2, 3))}, "last"),
        (resnet, {"temperature": np.ones(1), "val_acc.total": np.ones(1)}, "temperature"),
    ]:
        state = under("body.", body) | beside
        with pytest.raises(rcjax.RcjaxError, match=f"network it has {named}, and .* --key body"):
            opened(tmp_path, state)
        assert bool(opened(tmp_path, state, key="body").classes) == (body is resnet)


def test_an_older_repairs_host_opens_with_the_guesses_of_its_day(tmp_path, resnet):
    state = under("model.", resnet) | under("ema.", {n: 2 * x for n, x in resnet.items()})
    save_file(state | {"temperature": np.ones(1)}, file := tmp_path / "old.safetensors")
    bias = open_host(file, may_guess=True).variables["params"]["logits"]["bias"]
    np.testing.assert_array_equal(bias, resnet["fc.bias"])
    config = TRANSFORMERS | {"problem_type": "regression"}
    processor = {"image_processor_type": "BitImageProcessor", "do_normalize": True}
    save(tmp_path, TorchResNet(False).transformers_state, config, processor)
    host = open_host(tmp_path, may_guess=True)
    assert (host.task.name, host.preprocessing.mean[0]) == ("classes", 255 * 0.485)


def test_a_headless_model_embeds_and_searches_and_says_why_it_cannot_predict(
    tmp_path, resnet, photos, capsys
):
    wanted = opened(tmp_path, resnet).embed(photos / "red/00.png")
    model = opened(tmp_path, without_head(resnet))
    np.testing.assert_allclose(model.embed(photos / "red/00.png"), wanted, rtol=1e-5)
    assert rcjax.search(model, photos / "red", photos / "red/03.png")[0]["path"].endswith("03.png")
    assert main(["predict", str(tmp_path / "out"), str(photos)]) == 1
    assert "no classifier" in capsys.readouterr().err


def test_one_logit_is_two_classes(tmp_path, resnet):
    head = {"fc.weight": np.zeros((1, 16), np.float32), "fc.bias": np.float32([-2])}
    source = save(tmp_path, resnet | head, TIMM | {"label_names": ["spam"]})
    model = rcjax.import_model(source, tmp_path / "out", task="classes")
    assert model.classes == ("not spam", "spam")
    np.testing.assert_allclose(model.predict(np.zeros((9, 9))), [[0.8808, 0.1192]], atol=1e-4)


def test_numbered_folders_are_in_the_order_that_imagefolder_gives_them(tmp_path, resnet):
    head = {"fc.weight": np.zeros((12, 16), np.float32), "fc.bias": np.float32(np.arange(12) == 2)}
    source = save(tmp_path, resnet | head, TIMM | {"label_names": None})
    train = write_classes(tmp_path / "train", dict.fromkeys(map(str, range(12)), 1))
    test = write_classes(tmp_path / "test", {"10": 2})
    model = rcjax.import_model(source, tmp_path / "out", classes=train)
    assert rcjax.measures.accuracy(model, test, ["none"])["top1"] == {"none": 1}
    with pytest.raises(rcjax.RcjaxError, match=r"no names|No single class"):
        rcjax.measures.accuracy(rcjax.load(source), test, ["none"])


def test_one_input_channel_in_half_precision_and_in_shards(tmp_path):
    reference = TorchResNet(False, channels=1)
    for name, x in reference.state.items():
        reference.state[name] = x.astype(jnp.bfloat16).astype(np.float32)
    halves = {name: x.astype(jnp.bfloat16) for name, x in reference.state.items()}
    shards = {name: f"part{i % 2}.safetensors" for i, name in enumerate(halves)}
    for shard in set(shards.values()):
        save_file(
            {name: x for name, x in halves.items() if shards[name] == shard}, tmp_path / shard
        )
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    grey = TIMM["pretrained_cfg"] | {"mean": [0.5], "std": [0.25]}
    (tmp_path / "config.json").write_text(json.dumps(TIMM | {"pretrained_cfg": grey}))
    picture = np.random.default_rng(1).integers(0, 256, (40, 40, 1), np.uint8)
    wanted = softmax(reference((picture / 255 - 0.5) / 0.25))
    np.testing.assert_allclose(rcjax.load(tmp_path).predict(picture)[0], wanted, atol=1e-5)
