"""Against PyTorch itself. These need the extra: pytest -m torch."""

import argparse
import collections
import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import platformdirs
import pytest
from PIL import Image

import rcjax
from rcjax.hosts.importers import pytorch
from rcjax.papers.opening import open_host
from tests.fake_hub import hub  # noqa: F401
from tests.helpers import scenes

pytestmark = pytest.mark.torch
PLAIN = {"size": 32, "mean": 0.5, "std": 0.25, "interpolation": "bilinear"}
PICTURES = [Image.fromarray(picture).resize((75, 52)) for picture in scenes(3)]


@pytest.fixture(scope="module", autouse=True)
def libraries():
    """Imported here, so that a run without the extra can still collect this file."""
    global timm, torch, torchvision, transformers
    import timm
    import torch
    import torchvision
    import transformers


def shaken(module):
    """Gains that start at zero would hide whole branches."""
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter) * (0.2 if parameter.ndim == 1 else 0.05))
    return module.eval()


def steps(size=32, channels=3):
    t = torchvision.transforms
    grey = [t.Grayscale()] * (channels == 1)
    return t.Compose(
        [t.Resize(size), t.CenterCrop(size), *grey, t.ToTensor(), t.Normalize(0.5, 0.25)]
    )


def assert_same(model, module, prepare):
    with torch.no_grad():
        wanted = module(torch.stack([prepare(picture) for picture in PICTURES]))
    found = model.predict(PICTURES) if model.classes else model.embed(PICTURES)
    wanted = (wanted.softmax(1) if model.classes else wanted).numpy()
    np.testing.assert_allclose(found, wanted, atol=1e-4 * abs(wanted).max())


def imported(folder, content, name="last.ckpt", **options):
    torch.save(content, folder / name)
    rcjax.import_model(folder / name, folder / "out", **PLAIN | options)
    return rcjax.load(folder / "out")


class AttributeDict(dict):
    """Lightning keeps hyperparameters in one."""


class Trap:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_lightning_checkpoint_with_a_new_head_opens_without_pytorch(tmp_path, photos):
    module = torchvision.models.shufflenet_v2_x0_5()
    module.fc = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(1024, 3))
    state = {f"model._orig_mod.{name}": x for name, x in shaken(module).state_dict().items()}
    extras = {
        "hyper_parameters": AttributeDict(
            root=Path("data"), rate=np.float64(0.1), weights=np.ones(3)
        ),
        "args": argparse.Namespace(seed=1),
        "counts": collections.defaultdict(list, a=[1]),
        "optimizer_states": [torch.optim.Adam(module.parameters()).state_dict()],
    }
    model = imported(tmp_path, {"state_dict": state, **extras}, arch="shufflenet_v2_x0_5")
    assert_same(model, module, steps())
    code = "import rcjax, sys; rcjax.load(sys.argv[1]).predict(sys.argv[2]); print(*sys.modules)"
    command = [sys.executable, "-c", code, tmp_path / "out", photos]
    modules = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "torch" not in modules.stdout.split()


@pytest.mark.parametrize(
    ("library", "name", "channels", "classes"),
    [
        ("timm", "test_convnext", 1, 4),
        ("timm", "test_efficientnet", 3, 0),
        ("torchvision", "squeezenet1_1", 1, 4),
    ],
)
def test_the_channels_and_the_classes_come_from_the_weights(
    tmp_path, library, name, channels, classes
):
    if library == "timm":
        module = timm.create_model(name, in_chans=channels, num_classes=classes)
    else:
        module = torchvision.models.get_model(name, num_classes=classes)
        module.features[0] = torch.nn.Conv2d(1, 64, 3, 2)
    model = imported(
        tmp_path, torch.nn.DataParallel(shaken(module)).state_dict(), "w.pth", arch=name
    )
    assert (model.preprocessing.channels, len(model.classes)) == (channels, classes)
    assert_same(model, module, steps(channels=channels))


def test_an_architecture_takes_an_input_that_is_not_square(tmp_path):
    """Its 4 by 16 position embeddings could be taken for 8 by 8."""
    arguments = {"img_size": (16, 64), "patch_size": 4, "depth": 1, "embed_dim": 12}
    module = shaken(timm.create_model("vit_tiny_patch16_224", num_classes=3, **arguments))
    timm.models._hub.save_for_hf(module, tmp_path, model_args=arguments, safe_serialization=True)
    options = {"squash": True, "mean": 0.5, "std": 0.25, "interpolation": "bilinear"}
    model, t = rcjax.import_model(tmp_path, tmp_path / "out", **options), torchvision.transforms
    assert model.host.taps[-1].grid == (4, 16)
    assert_same(
        model, module, t.Compose([t.Resize((16, 64)), t.ToTensor(), t.Normalize(0.5, 0.25)])
    )


def test_a_name_that_both_libraries_have_means_the_one_that_fits(tmp_path):
    module = shaken(timm.create_model("efficientnet_b0", num_classes=2))
    assert_same(imported(tmp_path, module.state_dict(), arch="efficientnet_b0"), module, steps())
    with pytest.raises(
        rcjax.RcjaxError, match="don't fit timm's efficientnet_b1: it has no tensor"
    ):
        imported(tmp_path, module.state_dict(), arch="efficientnet_b1")
    told = rcjax.import_model(
        *(tmp_path / "last.ckpt", tmp_path / "out"),
        arch="efficientnet_b0",
        size=32,
        resize=36,
        mean=0,
        std=1,
    )
    assert told.report["guessed"] == ["filter", "classes", "output"]
    with pytest.raises(rcjax.RcjaxError, match="Did you mean mobilenetv2_035"):
        imported(tmp_path, module.state_dict(), arch="mobilenetv2_35")


def test_a_whole_pickled_resnet_and_the_old_format_become_our_own_network(tmp_path):
    module = shaken(torchvision.models.resnet18(num_classes=3))
    model = imported(tmp_path, module, "whole.pt")
    assert_same(model, module, steps())
    content = {"net": module.state_dict(), "epoch": 3}
    torch.save(content, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    again = rcjax.import_model(
        tmp_path / "old.pth", tmp_path / "out", arch="resnet18", size=32, mean=0.5, std=0.25
    )
    assert (
        again.fingerprint == model.fingerprint
        and "Checked against torchvision" in again.report["summary"]
    )


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickles_code_is_never_run(tmp_path, zipped):
    marker, file = tmp_path / "marker", tmp_path / "model.pt"
    for trap in (
        Trap(os.mkdir, str(marker)),
        Trap(open, str(marker), "w"),
        Trap(Path.touch, marker),
    ):
        torch.save({"state_dict": trap}, file, _use_new_zipfile_serialization=zipped)
        with pytest.raises(rcjax.RcjaxError, match=r"running code|no tensors"):
            rcjax.import_model(file, tmp_path / "out", arch="resnet18")
    assert list(tmp_path.iterdir()) == [file]


def test_other_files_get_one_clear_error(tmp_path):
    torch.save(torch.nn.Linear(2, 2).state_dict(), file := tmp_path / "model.pt")
    for content in (file.read_bytes()[:300], b"", b"text"):
        file.write_bytes(content)
        with pytest.raises(rcjax.RcjaxError, match="is damaged"):
            rcjax.import_model(file, tmp_path / "out")
    torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)).save(file)
    with pytest.raises(rcjax.RcjaxError, match="TorchScript"):
        rcjax.import_model(file, tmp_path / "out")


def test_a_hub_name_is_imported_once_by_itself(tmp_path, hub, monkeypatch, caplog):  # noqa: F811
    module = shaken(timm.create_model("test_nfnet", num_classes=3))
    timm.models._hub.save_for_hf(
        module, tmp_path, model_config={"label_names": list("abc")}, safe_serialization=True
    )
    commit = hub.push("me/net", tmp_path)
    # A copy of format 1 may have been given the wrong task or pixels.
    old = Path(platformdirs.user_cache_dir("rcjax"), "imported/me/net", commit)
    shutil.copytree(Path(__file__).parents[2] / "stored/import-graph-1", old)
    with caplog.at_level(logging.INFO, "rcjax"):
        first = rcjax.load("hf:me/net")
    assert_same(
        first, module, timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    )
    assert "Checked against timm" in caplog.text and "default" not in caplog.text
    monkeypatch.setattr(pytorch, "_PACKAGES", ["no_such_package"])
    assert rcjax.load("me/net").fingerprint == first.fingerprint
    assert open_host("me/net", may_guess=True).source_digest == rcjax.load(old).host.source_digest


@pytest.mark.parametrize("size", [28, 70])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("vit_small_patch14_reg4_dinov2", {}),
        ("deit3_small_patch16_224", {"global_pool": "avg", "num_classes": 3}),
    ],
)
def test_our_vit_is_timms_at_any_size(tmp_path, name, arguments, size):
    arguments = arguments | {"img_size": 56, "patch_size": 14, "depth": 2, "embed_dim": 12}
    module = shaken(timm.create_model(name, dynamic_img_size=True, **arguments))
    timm.models._hub.save_for_hf(module, tmp_path, model_args=arguments, safe_serialization=True)
    options = {"size": size, "resize": size, "mean": 0.5, "std": 0.25, "interpolation": "bilinear"}
    model = rcjax.import_model(tmp_path, tmp_path / "out", **options)
    assert "Checked against timm" in model.report["summary"] and model.host.taps[1].name == "block1"
    assert_same(model, module, steps(size))


SMALL = {
    "hidden_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 24,
    "patch_size": 8,
}
CROPPED = {"size": {"shortest_edge": 45}, "crop_size": {"height": 40, "width": 40}}


@pytest.mark.parametrize(
    ("kind", "config", "processor", "settings"),
    [
        (
            "ViTForImageClassification",
            SMALL | {"intermediate_size": 8},
            "ViT",
            {"size": {"height": 24, "width": 24}},
        ),
        ("Dinov2ForImageClassification", SMALL, "Bit", CROPPED),
        ("Dinov2WithRegistersModel", SMALL, "Bit", CROPPED),
        (
            "ResNetModel",
            {"embedding_size": 2, "hidden_sizes": [8, 16, 32, 64], "depths": [1] * 4},
            "ConvNext",
            {"size": {"shortest_edge": 40}},
        ),
        (
            "ConvNextForImageClassification",
            {"hidden_sizes": [4] * 4, "depths": [1] * 4},
            "ConvNext",
            {"size": {"shortest_edge": 40}},
        ),
        (
            "MobileViTForImageClassification",
            {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7},
            "MobileViT",
            CROPPED,
        ),
    ],
)
def test_a_transformers_folder_follows_its_own_processor(
    tmp_path, kind, config, processor, settings
):
    build = getattr(transformers, kind)
    module = shaken(build(build.config_class(num_labels=3, **config)))
    processor = getattr(transformers, f"{processor}ImageProcessorPil")(**settings)
    for part in (module, processor):
        part.save_pretrained(tmp_path)
    model = rcjax.import_model(tmp_path, tmp_path / "out")
    assert model.report["guessed"] == ["classes", "output"] * ("Model" not in kind)
    assert model.preprocessing.bgr == ("MobileViT" in kind)
    assert "Checked against Transformers" in model.report["summary"]
    assert_same(
        model,
        lambda x: module(x).logits if model.classes else module(x).pooler_output.flatten(1),
        lambda picture: processor(picture, return_tensors="pt")["pixel_values"][0],
    )


def test_a_checkpoint_borrows_the_config_of_its_base_model(tmp_path):
    config = transformers.ViTConfig(**SMALL, intermediate_size=8, num_labels=9)
    config.save_pretrained(tmp_path / "base")
    config.num_labels = 3
    module = shaken(transformers.ViTForImageClassification(config))
    state = {f"net.{name}": x for name, x in module.state_dict().items()}
    model = imported(tmp_path, {"state_dict": state}, arch=str(tmp_path / "base"), size=24)
    assert_same(model, lambda x: module(x).logits, steps(24))


def test_a_head_that_transformers_has_no_place_for_is_refused(tmp_path):
    config = transformers.DeiTConfig(**SMALL, intermediate_size=8)
    config.save_pretrained(tmp_path / "base")
    module = torch.nn.ModuleDict(
        {"body": transformers.DeiTModel(config), "head": torch.nn.Linear(12, 2)}
    )
    options = {"arch": str(tmp_path / "base"), "size": 24}
    with pytest.raises(rcjax.RcjaxError, match=r"beside the network it has head,.* --key body"):
        imported(tmp_path, module.state_dict(), **options)
    assert not imported(tmp_path, module.state_dict(), key="body", **options).classes


@pytest.mark.parametrize("problem", ["multi_label_classification", "regression"])
def test_a_transformers_model_answers_as_its_pipeline_does(tmp_path, problem):
    config = transformers.ConvNextConfig(
        hidden_sizes=[4] * 4, depths=[1] * 4, num_labels=3, problem_type=problem
    )
    module = shaken(transformers.ConvNextForImageClassification(config))
    processor = transformers.ConvNextImageProcessorPil(size=40)
    module.save_pretrained(tmp_path)
    joint = {"image_processor": json.loads(processor.to_json_string())}
    (tmp_path / "processor_config.json").write_text(json.dumps(joint))
    pipeline = transformers.pipeline("image-classification", module, image_processor=processor)
    wanted = [x["score"] for x in sorted(pipeline(PICTURES[0]), key=lambda x: x["label"])]
    np.testing.assert_allclose(rcjax.load(tmp_path).predict(PICTURES[0])[0], wanted, atol=1e-4)


def test_transform_input_is_only_another_mean_and_std(tmp_path):
    module = torchvision.models.googlenet(
        num_classes=3, transform_input=True, aux_logits=False, init_weights=False
    )
    torch.save(shaken(module).state_dict(), file := tmp_path / "weights.pt")
    with pytest.raises(rcjax.RcjaxError, match=r"transform_input on.*--mean 0\.5 --std 0\.5"):
        rcjax.import_model(file, tmp_path / "out", arch="googlenet", size=32)
    model = imported(tmp_path, module.state_dict(), arch="googlenet", mean=0.5, std=0.5)
    prepare = torchvision.transforms._presets.ImageClassification(crop_size=32, resize_size=32)
    assert_same(model, module, prepare)


def test_a_model_that_is_not_for_pictures_or_brings_its_own_code_is_refused(tmp_path):
    transformers.BertModel(
        transformers.BertConfig(hidden_size=12, num_hidden_layers=1)
    ).save_pretrained(tmp_path)
    with pytest.raises(rcjax.RcjaxError, match="BertModel, doesn't classify or embed pictures"):
        rcjax.load(tmp_path)
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "mine", "auto_map": {"AutoModel": "m.M"}})
    )
    with pytest.raises(rcjax.RcjaxError, match="never runs a model's own code"):
        rcjax.load(tmp_path)
