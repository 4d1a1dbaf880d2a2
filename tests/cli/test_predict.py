import csv
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import rcjax
from rcjax.cli import main
from tests.helpers import ROOT


def predict(model, *paths, out):
    status = main(["predict", str(model), *map(str, paths), "--out", str(out)])
    with out.open(encoding="utf-8", newline="") as file:
        return status, list(csv.DictReader(file))


def test_rows_match_the_python_interface(trained, photos, tmp_path):
    status, rows = predict(trained, photos, photos / "red/00.png", out=tmp_path / "new/labels.csv")
    assert (status, len(rows)) == (0, 37)
    score = rcjax.load(trained).predict(photos / "red/00.png").max()
    path = str(photos / "red/00.png")
    assert rows[-1] == {
        "path": path,
        "class_index": "2",
        "class_name": "red",
        "score": f"{score:.6f}",
    }


def test_good_images_get_rows_and_broken_ones_are_named(trained, photos, tmp_path, capsys):
    (tmp_path / "bad.jpg").write_text("no")
    status, rows = predict(trained, tmp_path, photos / "red", out=tmp_path / "labels.csv")
    assert (status, len(rows)) == (1, 12)
    assert "bad.jpg" in capsys.readouterr().err


def test_names_stay_text(trained, photos, tmp_path, monkeypatch, capsys):
    model = shutil.copytree(trained, tmp_path / "model")
    facts = json.loads((model / "data.json").read_text())
    (model / "data.json").write_text(json.dumps(facts | {"classes": ["a", "b", "=SUM(A1)"]}))
    monkeypatch.chdir(tmp_path)
    for name in ("=1+1.png", 'a, "é 猫".png', os.fsdecode(b"latin-\xe9.png")):
        shutil.copy(photos / "red/00.png", name)
    _, rows = predict(model, ".", out=tmp_path / "labels.csv")
    assert [row["path"] for row in rows] == ["./=1+1.png", 'a, "é 猫".png', r"latin-\udce9.png"]
    assert rows[0]["class_name"] == "'=SUM(A1)"
    assert main(["predict", str(model), "."]) == 0
    assert capsys.readouterr().out.encode() == (tmp_path / "labels.csv").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere {photos} --out old.csv", "nowhere does not exist"),
        ("{trained}x {photos} --out old.csv", "Did you mean"),
        ("{photos} {photos} --out old.csv", "config.json"),
        ("{trained} . --out old.csv", "no images"),
        ("{trained} old.csv --out new.csv", "None of the images"),
        ("{trained} old.csv --out ./old.csv", "which is an input"),
        ("{trained} {photos} --out {trained}/data.json", "part of the stored model"),
        ("{trained} {photos} --out .", "is a folder"),
        ("{trained} {photos} --out photo.jpg", "CSV file"),
    ],
)
def test_a_mistake_loses_nothing(
    arguments, message, trained, photos, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.csv").write_text("old")
    assert main(["predict", *arguments.format(trained=trained, photos=photos).split()]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_embed_keeps_any_file_but_its_own_last_output(trained, photos, tmp_path):
    np.savez(tmp_path / "mine.npz", x=np.zeros((2, 9, 9)), y=[0, 1])
    shutil.copy(ROOT / "tests/stored/embeddings-1.npz", tmp_path / "old.npz")
    for name in ("mine.npz", "old.npz", "old.npz"):
        assert main(["embed", str(trained), str(photos), f"--out={tmp_path / name}"]) == 0
        assert len(np.load(tmp_path / name)["paths"]) == 36
    mine, old = sorted(tmp_path.glob("*backup*"))
    assert list(np.load(mine)["y"]) == [0, 1]
    assert old.read_bytes() == (ROOT / "tests/stored/embeddings-1.npz").read_bytes()


def test_a_size_that_the_model_refuses_prints_no_header(trained, photos, capsys):
    assert main(["predict", str(trained), str(photos), "--size=32"]) == 1
    out, err = capsys.readouterr()
    assert out == "" and "takes only 8 px" in err


def test_an_imported_resnet_predicts_without_the_packages_that_train_and_draw(photos):
    program = (  # The library sets no variables; only the command does.
        "import os, sys; before = {*os.environ}; import rcjax.cli; rcjax.load; "
        "assert not [x for x in {*os.environ} - before if x.startswith(('JAX', 'XLA', 'RCJAX'))]; "
        "rcjax.cli.main(); print(*sys.modules)"
    )
    command = [sys.executable, "-c", program, "predict", ROOT / "tests/stored/host", photos]
    *rows, modules = subprocess.check_output(command, text=True).splitlines()
    heavy = {"grain", "orbax", "tensorstore", "tensorboard", "matplotlib", "scipy.stats", "gcsfs"}
    assert len(rows) == 37 and not {"tensorflow_datasets", *heavy} & set(modules.split())
