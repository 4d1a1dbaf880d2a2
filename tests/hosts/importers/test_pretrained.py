import http.client
import json
import os
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file

import rcjax

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
TIMM = {
    "architecture": "resnet18",
    "label_names": ["n01440764", "cat", "dog"],
    "pretrained_cfg": {"input_size": [3, 40, 40], "crop_pct": 1.0, "mean": MEAN, "std": STD},
}
TRANSFORMERS = {"model_type": "resnet", "id2label": {"2": "dog", "1": "cat", "0": "tench"}}
PROCESSOR = {
    "image_processor_type": "ConvNextImageProcessor",
    "size": {"shortest_edge": 40},
    "crop_pct": 1.0,
    "image_mean": MEAN,
    "image_std": STD,
}


class TorchResNet:
    """torchvision's ResNet in NumPy, which makes up each weight as it first needs it."""

    def __init__(self, bottleneck, depths=(2, 1, 1, 2)):
        self.bottleneck, self.depths = bottleneck, depths
        self.rng, self.state, self.transformers_state = np.random.default_rng(0), {}, {}
        self(np.zeros((32, 32, 3)))

    def tensor(self, name, transformers_name, shape, low=-0.5, high=0.5):
        if name not in self.state:
            value = self.rng.uniform(low, high, shape).astype(np.float32)
            self.state[name] = self.transformers_state[transformers_name] = value
        return self.state[name]

    def unit(self, x, conv, norm, other, channels, size, stride=1):
        shape = (channels, x.shape[-1], size, size)
        kernel = self.tensor(f"{conv}.weight", f"{other}.convolution.weight", shape)
        x = np.einsum("hwcij,ocij->hwo", windows(x, size, stride), kernel)
        weight, var, bias, mean = (
            self.tensor(f"{norm}.{name}", f"{other}.normalization.{name}", channels, *span)
            for name, span in [
                ("weight", (0.2, 1)),
                ("running_var", (0.5, 2)),
                ("bias", ()),
                ("running_mean", ()),
            ]
        )
        self.state[f"{norm}.num_batches_tracked"] = np.array(7)
        return (x - mean) / np.sqrt(var + 1e-5) * weight + bias

    def __call__(self, x):
        x = self.unit(x, "conv1", "bn1", "resnet.embedder.embedder", 2, 7, 2).clip(0)
        x = windows(x, 3, 2).max((-1, -2))
        for stage, depth in enumerate(self.depths):
            for i in range(depth):
                name, other = f"layer{stage + 1}.{i}", f"resnet.encoder.stages.{stage}.layers.{i}"
                width, stride = 2 * 2**stage, 2 if stage and not i else 1
                plan = [(width, 3, stride), (width, 3, 1)]
                if self.bottleneck:
                    plan = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                y = x
                for n, conv in enumerate(plan, 1):
                    names = f"{name}.conv{n}", f"{name}.bn{n}", f"{other}.layer.{n - 1}"
                    y = self.unit(y.clip(0), *names, *conv)
                if y.shape[-1] != x.shape[-1]:
                    names = f"{name}.downsample.0", f"{name}.downsample.1", f"{other}.shortcut"
                    x = self.unit(x, *names, y.shape[-1], 1, stride)
                x = (x + y).clip(0)
        weight = self.tensor("fc.weight", "classifier.1.weight", (3, x.shape[-1]))
        return weight @ x.mean((0, 1)) + self.tensor("fc.bias", "classifier.1.bias", 3)


def windows(x, size, stride):
    padded = np.pad(x, [(size // 2,) * 2] * 2 + [(0, 0)])
    return sliding_window_view(padded, (size, size), (0, 1))[::stride, ::stride]


def save(folder, state, config):
    save_file(state, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return folder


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
        (TIMM | {"label_names": ["one"]}, {}, "names 1 classes"),
        ({"architectures": ["ViTForImageClassification"]}, {}, "ViTForImageClassification"),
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
    ("name", "message"), [("m.pth", "save_file"), ("m.safetensors", "damaged")]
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
