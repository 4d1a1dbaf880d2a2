import csv
import re

import numpy as np
import pytest

import rcjax
from rcjax.cli import main
from tests.helpers import scenes, write_classes, write_pictures


def test_repair_then_predict_and_embed(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "photos", {"blue": 16, "green": 16, "red": 16})
    pictures = [rcjax.read_image(file) for file in sorted(tmp_path.glob("photos/*/*"))]
    write_pictures(tmp_path / "before", pictures)
    write_pictures(tmp_path / "after", [255 - picture for picture in pictures])
    assert main(["repair", str(trained), "--pairs", "before", "after", "--out=fixed"]) == 0
    assert re.search(r"paired +0\.0 +100\.0 +100\.0  after conv", capsys.readouterr().out)

    assert main(["predict", "fixed", "before/040.png", "after/040.png"]) == 0
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    assert [(r["class_name"], r["change"]) for r in rows] == [("red", "none"), ("red", "paired")]

    assert main(["embed", "fixed", "photos/red", "--out=vectors.npz"]) == 0
    host, stored = rcjax.load(trained), np.load("vectors.npz")
    assert stored["fingerprint"] == host.fingerprint
    np.testing.assert_allclose(stored["embeddings"], host.embed(list(stored["paths"])), atol=1e-4)


def test_a_folder_named_sample_is_used_and_named(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_pictures(tmp_path / "sample", scenes(3))
    assert main(["repair", str(trained), "sample", "--against=blur", "--out=new"]) == 1
    assert re.search(r"(?s)Using the folder \./sample.*and has 3", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("few --against=blur --out=new", "needs at least 40, and has 3"),
        ("few --against=blurr --out=new", "Did you mean blur"),
        ("few --out=new", "Say what to repair against"),
        ("--against=blur --out=new", "Give a folder of photos"),
        ("few --against=blur --out=few", "holds other files"),
        ("few --against=blur --out=few/000.png", "is a file"),
        ("few --against=blur --out=new --seed=4294967296", "from 0 to 2**32 - 1"),
        ("--pairs few fewer --out=new", "002.png"),
        ("--pairs few few --out=new", "two folders"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(
    arguments, message, trained, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    write_pictures(tmp_path / "few", scenes(3))
    write_pictures(tmp_path / "fewer", scenes(2))
    before = set(tmp_path.rglob("*"))
    assert main(["repair", str(trained), *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert set(tmp_path.rglob("*")) == before
