import json
import re
import shlex

import pytest

import rcjax
from rcjax.cli import main
from rcjax.core import outputs
from tests.helpers import scenes, write_pictures
from tests.onnx_graphs import save_linear
from tests.torch_in_numpy import TIMM, TorchResNet, save

pytestmark = pytest.mark.usefixtures("without_pytorch")
SCALE = ["--mean=0", "--std=1"]
EVERYTHING = ["--size=16", "--resize=20", "--mean=(0.4, 0.5, 0.6)", "--std=0.25"]


@pytest.fixture(autouse=True)
def graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_linear(tmp_path / "model.onnx", classes=3)


def origins(text):
    return dict(re.findall(r"^  (\w+) +(as given|from the model|by default)", text, re.MULTILINE))


@pytest.mark.parametrize("source", ["model.onnx", "model.safetensors"])
def test_a_scale_is_never_guessed_and_each_one_offered_can_be_pasted(source, capsys, tmp_path):
    save(tmp_path, TorchResNet(False).state, {})
    assert main(["predict", source, str(write_pictures(tmp_path / "photos", scenes(1)))]) == 1
    assert "nothing says how its pixels are scaled" in capsys.readouterr().err
    assert main(["import", source, "--mean=0.5", "--out=mine"]) == 1
    offers = re.findall(r"(?m)^  (--.*)", capsys.readouterr().err)
    assert len(offers) >= 5 and not (tmp_path / "mine").exists()
    fits = set()
    for flags in offers:
        assert main(["import", source, *shlex.split(flags, comments=True), "--out=mine"]) == 0
        fits.add(rcjax.load("mine").preprocessing)
    assert len(fits) == len(offers) and any(fit.bgr for fit in fits)


def test_a_size_may_have_two_sides(tmp_path, capsys):
    save(tmp_path, TorchResNet(False).state, {})
    flags = ["--size=32x64", "--resize=40", *SCALE, "--out=mine"]
    assert main(["import", "model.safetensors", *flags]) == 0
    assert "cover 40x80 px (bilinear), then the central 32x64 px" in capsys.readouterr().out
    assert rcjax.load("mine").preprocessing.input_size == (32, 64)


def test_a_size_is_never_guessed(tmp_path):
    save(tmp_path, TorchResNet(False).state, {})
    with pytest.raises(rcjax.RcjaxError, match="what size its pictures are"):
        rcjax.import_model("model.safetensors", "mine", mean=0, std=1)


def test_each_default_is_marked_and_a_second_import_replaces_the_first(photos, capsys, tmp_path):
    assert main(["import", "model.onnx", *SCALE, "--out=mine"]) == 0
    printed = capsys.readouterr()
    wanted = {"size": "from the model", "mean": "as given", "std": "as given"}
    wanted |= dict.fromkeys(["crop", "classes", "output"], "by default")
    assert origins(printed.out) == wanted and not printed.err
    assert "Checked against ONNX Runtime" in printed.out

    assert main(["import", "model.onnx", *EVERYTHING, f"--classes={photos}", "--out=mine"]) == 0
    printed = capsys.readouterr().out
    assert "default" not in printed and "3: blue, green, red" in printed
    (tmp_path / "model.onnx").unlink()
    fit = rcjax.load("mine").preprocessing
    assert (fit.short_side, fit.mean, fit.std) == (20, (102, 127.5, 153), (63.75,) * 3)
    assert len(list((tmp_path / "mine").iterdir())) == 3  # With the arrays, and the ONNX file.
    assert main(["predict", "mine", str(photos / "red/00.png")]) == 0
    assert re.search(",(blue|green|red),", capsys.readouterr().out)
    assert main(["predict", "mine", str(photos), "--out=mine/import.json"]) == 1


def test_what_a_config_states_is_no_guess_until_the_size_changes(tmp_path, capsys):
    (tmp_path / "timm").mkdir()
    config = TIMM | {"pretrained_cfg": TIMM["pretrained_cfg"] | {"crop_pct": 0.8}}
    save(tmp_path / "timm", TorchResNet(False).state, config)
    assert main(["import", "timm", "--out=mine"]) == 0
    printed = capsys.readouterr().out
    assert set(origins(printed).values()) == {"from the model"} and "Not checked" in printed
    assert rcjax.load("mine").fingerprint == rcjax.load("timm").fingerprint
    assert main(["import", "timm", "--size=32", "--out=mine"]) == 0
    assert re.search("crop +by default +the short side scaled to 40 px", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.onnx --mean=123.7,116.3,103.5", "Divide it by 255"),
        ("model.onnx --std=0.2,0.3", "one number or three"),
        ("model.onnx --std=0", "above 0"),
        ("model.onnx --size=100000", "at most 8,192"),
        ("model.onnx --resize=8", "less than its size"),
        ("model.onnx --interpolation=sharp", "Choose from: nearest"),
        ("model.onnx --classes=nowhere", "nowhere does not exist"),
        ("model.onnx --arch=resnet18", "takes no --arch"),
        ("model.onnx --task=poses", "Choose from: classes"),
        ("model.onnx --output=nowhere", "Choose from: y"),
        ("some/model.onnx", "does not exist"),
        ("pointer.safetensors", "git lfs pull"),
        ("resnet.safetensors --arch=resnet50", "a resnet14's, not a resnet50's"),
        ("resnet.safetensors --arch=convnext_tiny", 'pip install "rcjax[torch]"'),
        ("other.safetensors", "--arch"),
    ],
)
def test_a_mistake_gets_one_error_and_no_folder(tmp_path, capsys, arguments, message):
    (tmp_path / "pointer.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    for name, state in {"resnet": TorchResNet(False).state, "other": {}}.items():
        (save(tmp_path, state, {}) / "model.safetensors").rename(f"{name}.safetensors")
    assert main(["import", *arguments.split(), "--out=new/mine"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "new").exists()


def test_a_folder_of_the_users_is_refused_and_a_full_disk_leaves_nothing(
    tmp_path, capsys, monkeypatch
):
    assert main(["import", "model.onnx", "--out=."]) == 1
    assert "holds other files" in capsys.readouterr().err

    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(outputs, "write_record", fail)
    assert main(["import", "model.onnx", *SCALE, "--out=new/mine"]) == 1
    assert "No space" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [tmp_path / "model.onnx"]


def test_names_may_be_edited_but_not_their_number_or_the_arrays(tmp_path):
    rcjax.import_model("model.onnx", "mine", mean=0, std=1)
    record = json.loads((file := tmp_path / "mine/import.json").read_text())
    file.write_text(json.dumps(record | {"classes": ["a", "b", "c"]}))
    assert rcjax.load("mine").classes == ("a", "b", "c")
    file.write_text(json.dumps(record | {"classes": ["a"]}))
    with pytest.raises(rcjax.RcjaxError, match="classes should be 3"):
        rcjax.load("mine")
    (tmp_path / "mine" / record["arrays"]).write_bytes(b"")
    with pytest.raises(rcjax.RcjaxError, match="repeat the import"):
        rcjax.load("mine")
