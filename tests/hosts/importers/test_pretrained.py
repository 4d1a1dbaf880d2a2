import http.client
import json
import os
import subprocess
import sys

import huggingface_hub
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import softmax

import rcjax
from rcjax.cli import main
from tests.helpers import write_classes
from tests.torch_in_numpy import MEAN, STD, TIMM, TRANSFORMERS, TorchResNet, save

pytestmark = pytest.mark.usefixtures("without_pytorch")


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
        model = rcjax.load(tmp_path / "m.safetensors")
        picture = np.random.default_rng(1).integers(0, 256, (256, 259, 3), np.uint8)
        pixels = (picture[16:240, 18:242] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    logits, expected = np.log(model.predict(picture)[0]), reference(pixels)
    np.testing.assert_allclose(logits - logits[0], expected - expected[0], rtol=1e-4, atol=1e-4)


def test_a_hub_name_is_fetched_and_is_the_same_host_as_its_folder(tmp_path, monkeypatch):
    folder = save(tmp_path, TorchResNet(False).state, TIMM)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda repo, file: {"me/net": folder}[repo] / file
    )
    assert rcjax.load("me/net").fingerprint == rcjax.load(folder).fingerprint


@pytest.mark.parametrize(
    ("config", "edit", "message"),
    [
        (TIMM | {"architecture": "resnet50d"}, {}, "architecture is resnet50d"),
        (TIMM | {"global_pool": "max"}, {}, "global_pool is 'max'"),
        (TIMM | {"model_args": {"act_layer": "silu"}}, {}, "silu"),
        (TIMM | {"label_names": ["one"]}, {}, "3 logits, but 1 classes"),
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


def test_a_download_that_drops_is_explained(monkeypatch):
    def drop(*_):
        raise http.client.IncompleteRead(b"")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", drop)
    with pytest.raises(rcjax.RcjaxError, match=r"download of config\.json failed.*IncompleteRead"):
        rcjax.load("me/net")


def test_a_hub_that_cannot_be_reached_gives_one_message_in_a_fresh_process(photos, tmp_path):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    code = "import sys, rcjax.cli; sys.exit(rcjax.cli.main())"
    command = [sys.executable, "-c", code, "predict", "me/net", photos]
    result = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert result.stderr.startswith("rcjax: error: Can't load me/net")


@pytest.fixture(scope="module")
def resnet():
    return {name: x for name, x in TorchResNet(False).state.items() if x.ndim}


def under(prefix, state):
    return {prefix + name: x for name, x in state.items()}


def without_head(state):
    return {name: x for name, x in state.items() if not name.startswith("fc.")}


def opened(folder, state):
    save_file(state, folder / "weights.safetensors")
    return rcjax.load(folder / "weights.safetensors")


def test_names_that_transformers_made_up_are_kept_and_called_a_guess(tmp_path):
    config = TRANSFORMERS | {"id2label": {str(i): f"LABEL_{i}" for i in range(3)}}
    model = rcjax.import_model(
        save(tmp_path, TorchResNet(False).transformers_state, config), tmp_path / "out"
    )
    assert model.classes == ("LABEL_0", "LABEL_1", "LABEL_2") and model.report["guessed"] == [
        "classes"
    ]


def test_timms_model_args_are_followed(tmp_path, resnet):
    arguments = {"num_classes": 3, "in_chans": 3, "global_pool": "avg", "drop_rate": 0.1}
    config = {
        "architecture": "resnet18",
        "model_args": arguments,
        "pretrained_cfg": {"input_size": [3, 40, 40]},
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
        lambda s: under("ema.", {name: 2 * x for name, x in s.items()}) | under("model.", s),
        lambda s: s | under("ema.", {name: 2 * x for name, x in s.items()}),
    ],
)
def test_wrapped_keys_load_as_the_plain_ones_do(tmp_path, resnet, wrap):
    assert opened(tmp_path, wrap(resnet)).fingerprint == opened(tmp_path, resnet).fingerprint


def test_a_second_copy_is_mentioned_and_can_be_chosen(tmp_path, resnet, caplog):
    averaged = {name: x / 2 for name, x in resnet.items()}
    wanted = opened(tmp_path, averaged).fingerprint
    opened(tmp_path, under("model.", resnet) | under("model_ema.", averaged))
    assert "give --key model_ema" in caplog.text
    file = tmp_path / "weights.safetensors"
    assert rcjax.import_model(file, tmp_path / "out", key="model_ema").fingerprint == wanted
    with pytest.raises(
        rcjax.RcjaxError, match=r"nothing under the key 'ema'\. It has model, model_ema"
    ):
        rcjax.import_model(file, tmp_path / "out", key="ema")


def test_layers_that_cannot_be_placed_are_never_dropped_silently(tmp_path, resnet, caplog):
    two_layers = {"fc.0.weight": np.ones((5, 16)), "fc.2.weight": np.ones((3, 5))}
    with pytest.raises(rcjax.RcjaxError, match="fc has several layers"):
        opened(tmp_path, without_head(resnet) | two_layers)
    with pytest.raises(rcjax.RcjaxError, match="last seems to follow"):
        opened(tmp_path, under("body.", resnet) | {"last.weight": np.ones((2, 3))})
    body = under("body.", without_head(resnet))
    pooled = {"pool.p": np.ones(1), "head.weight": np.ones((3, 16))}
    for beside, named in [(two_layers, r"fc\.0, fc\.2"), (pooled, r"head, pool\.p")]:
        with pytest.raises(rcjax.RcjaxError, match=f"beside the network it has {named},"):
            opened(tmp_path, body | beside)
    assert not rcjax.import_model(
        tmp_path / "weights.safetensors", tmp_path / "out", key="body"
    ).classes
    opened(
        tmp_path, under("body.", resnet) | {"temperature": np.ones(1), "val_acc.total": np.ones(1)}
    )
    assert "left out: temperature." in caplog.text


def test_a_headless_model_embeds_and_searches_and_says_why_it_cannot_predict(
    tmp_path, resnet, photos, capsys
):
    wanted = opened(tmp_path, resnet).embed(photos / "red/00.png")
    model = opened(tmp_path, without_head(resnet))
    np.testing.assert_allclose(model.embed(photos / "red/00.png"), wanted, rtol=1e-5)
    assert rcjax.search(model, photos / "red", photos / "red/03.png")[0]["path"].endswith("03.png")
    assert main(["predict", str(tmp_path / "weights.safetensors"), str(photos)]) == 1
    assert "no classifier" in capsys.readouterr().err


def test_one_logit_is_two_classes(tmp_path, resnet):
    head = {"fc.weight": np.zeros((1, 16), np.float32), "fc.bias": np.float32([-2])}
    model = rcjax.load(save(tmp_path, resnet | head, TIMM | {"label_names": ["spam"]}))
    assert model.classes == ("not spam", "spam")
    np.testing.assert_allclose(model.predict(np.zeros((9, 9))), [[0.8808, 0.1192]], atol=1e-4)


def test_numbered_folders_are_in_the_order_that_imagefolder_gives_them(tmp_path, resnet, caplog):
    head = {"fc.weight": np.zeros((12, 16), np.float32), "fc.bias": np.float32(np.arange(12) == 2)}
    source = save(tmp_path, resnet | head, TIMM | {"label_names": None})
    train = write_classes(tmp_path / "train", dict.fromkeys(map(str, range(12)), 1))
    test = write_classes(tmp_path / "test", {"10": 2})
    model = rcjax.import_model(source, tmp_path / "out", classes=train)
    assert rcjax.measures.accuracy(model, test, ["none"])["top1"] == {"none": 1}
    assert "guess" not in caplog.text
    rcjax.load(source)
    assert "order of the classes is a guess" in caplog.text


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
    (tmp_path / "config.json").write_text(json.dumps(TIMM))
    picture = np.random.default_rng(1).integers(0, 256, (40, 40, 1), np.uint8)
    wanted = softmax(reference((picture / 255 - np.mean(MEAN)) / np.mean(STD)))
    np.testing.assert_allclose(rcjax.load(tmp_path).predict(picture)[0], wanted, atol=1e-5)
