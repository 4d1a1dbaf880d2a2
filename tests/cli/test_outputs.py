"""No command overwrites its model, or an output that the user has edited."""

import json
import shutil
from pathlib import Path

import onnx
import pytest

import rcjax
from rcjax.cli import main
from rcjax.papers.opening import open_host
from rcjax.repairing.repair import Repair
from tests.helpers import ROOT, write_classes

STORED = ROOT / "tests/stored"


@pytest.fixture(scope="module")
def materials(tmp_path_factory):
    folder = tmp_path_factory.mktemp("materials")
    write_classes(folder / "photos", {"red": 2})
    rcjax.export(STORED / "import-graph-1", folder / "p.onnx")
    beside = {"save_as_external_data": True, "location": "p.data", "size_threshold": 500}
    (folder / "large").mkdir()
    onnx.save(onnx.load(folder / "p.onnx"), folder / "large/model.onnx", **beside)
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(materials, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(materials, tmp_path / "copy"))


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def backups():
    return {path.name: content for path, content in files().items() if "backup" in path.name}


@pytest.mark.parametrize(
    "command",
    [
        "predict p.onnx photos --out p.onnx",
        "embed p.onnx photos --out link.onnx",
        "search p.onnx photos photos --out ./p.onnx",
        "export link.onnx --out p.onnx",
        "predict large/model.onnx photos --out large/p.data",
        "export large --out large/model.onnx",
        "embed large photos --out large/p.data",
    ],
)
def test_the_model_is_an_input(command, capsys):
    Path("link.onnx").symlink_to("p.onnx")
    before = files()
    assert main(command.split()) == 1
    assert "would overwrite the model" in capsys.readouterr().err
    assert files() == before


def test_a_predictor_and_a_repair_know_their_file():
    before = files()
    for model in (rcjax.load("p.onnx"), Repair(open_host("p.onnx")).predictor({})):
        with pytest.raises(rcjax.RcjaxError, match="would overwrite the model"):
            rcjax.export(model, "p.onnx")
    assert files() == before


def test_an_export_replaces_only_an_unedited_export_of_the_same_model():
    shutil.copytree(STORED / "import-resnet-1", "mine")
    first = Path("p.onnx").read_bytes()
    rcjax.export("mine", "p.onnx")
    record = json.loads(Path("mine/import.json").read_text())
    Path("mine/import.json").write_text(json.dumps(record | {"classes": record["classes"][::-1]}))
    rcjax.export("./mine/", "p.onnx")
    assert backups() == {"p.onnx.backup-1": first}

    edited = onnx.load("p.onnx")
    edited.metadata_props.add(key="licence", value="mine")
    onnx.save(edited, "p.onnx")
    rcjax.export("mine", "p.onnx")
    assert backups() == {"p.onnx.backup-1": first, "p.onnx.backup-2": edited.SerializeToString()}


def test_a_corrected_class_name_is_kept(capsys):
    command = ["predict", str(STORED / "import-graph-1"), "photos/red", "--out=labels.csv"]
    assert main(command) == main([*command[:2], "photos/red/00.png", *command[3:]]) == 0
    assert not backups()
    header, row = Path("labels.csv").read_bytes().splitlines(keepends=True)
    path, index, _, score = row.split(b",")
    Path("labels.csv").write_bytes(corrected := header + b",".join([path, index, b"cat", score]))
    assert main(command) == 0
    assert backups() == {"labels.csv.backup-1": corrected}
    assert "kept as labels.csv.backup-1" in capsys.readouterr().err


def test_an_import_with_renamed_classes_can_be_brought_back(capsys):
    first = rcjax.import_model("p.onnx", "mine")
    names = [f"my {name}" for name in first.classes]
    record = json.loads(Path("mine/import.json").read_text())
    Path("mine/import.json").write_text(json.dumps(record | {"classes": names}))
    assert main(["import", str(STORED / "host"), "--out=mine"]) == 0
    said = capsys.readouterr().err
    assert "kept as mine/import.json.backup-1" in said and f"{record['arrays']} is kept" in said

    Path("mine/import.json.backup-1").replace("mine/import.json")
    back = rcjax.load("mine")
    assert list(back.classes) == names
    assert (back.predict("photos") == first.predict("photos")).all()


def test_an_audit_spares_a_model_behind_a_link():
    Path("report.json").symlink_to("p.onnx")
    with pytest.raises(rcjax.RcjaxError, match="would overwrite the model"):
        rcjax.audit("p.onnx", "photos", out=".")


def test_the_original_of_a_held_host_is_an_input_too():
    held = rcjax.import_model("large/model.onnx", "host-0123456789ab")
    for name in ("large/model.onnx", "large/p.data"):
        with pytest.raises(rcjax.RcjaxError, match="would overwrite the model"):
            rcjax.export(held, name)
