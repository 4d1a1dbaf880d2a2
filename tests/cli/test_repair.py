import csv
import re

import huggingface_hub
import numpy as np
import pytest

import rcjax
from rcjax.cli import main
from rcjax.evaluation.timing import compare_times
from tests.helpers import BUDGET, scenes, write_classes, write_pictures

BRIEFLY = f"--budget={BUDGET}"
SKY = np.uint8(np.linspace(120, 0, 16))[:, None, None]


def test_repair_then_predict_and_embed(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rcjax.repairing.checking.compare_times", compare_times)
    write_classes(tmp_path / "photos", {"blue": 16, "green": 16, "red": 16})
    pictures = [rcjax.read_image(file) for file in sorted(tmp_path.glob("photos/*/*"))]
    write_pictures(tmp_path / "before", pictures)
    write_pictures(tmp_path / "after", [255 - picture for picture in pictures])
    assert main(["repair", str(trained), "--pairs", "before", "after", "--out=fixed", BRIEFLY]) == 0
    table = capsys.readouterr().out
    assert re.search(
        r"paired +0\.0 +100\.0 +76 to 100 +100\.0 +(\d+\.\dx|-)  lens on the pixels", table
    )
    assert table.splitlines()[-1].startswith("It is worth using: it gains 100 points")

    assert main(["predict", "fixed", "before/040.png", "after/040.png"]) == 0
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    assert [(r["class_name"], r["change"]) for r in rows] == [("red", "none"), ("red", "paired")]

    assert main(["embed", "fixed", "photos/red", "--out=vectors.npz"]) == 0
    host, stored = rcjax.load(trained), np.load("vectors.npz")
    assert stored["fingerprint"] == host.fingerprint
    np.testing.assert_allclose(stored["embeddings"], host.embed(list(stored["paths"])), atol=1e-4)


def test_offline_it_offers_the_fast_effort_and_predict_gives_angles(
    trained, tmp_path, monkeypatch, capsys
):
    def refuse(*_):
        raise huggingface_hub.errors.LocalEntryNotFoundError("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    monkeypatch.chdir(tmp_path)
    write_pictures(tmp_path / "photos", scenes(60) // 2 + SKY)
    write_pictures(tmp_path / "new", [np.rot90(scenes(1, 1)[0] // 2 + SKY, n) for n in range(2)])
    command = ["repair", str(trained), "photos", "--against=quarter-turns:90", "--out=fixed"]
    assert main(command) == 1 and not (tmp_path / "fixed").exists()
    assert "pass --effort fast" in capsys.readouterr().err
    assert main([*command, "--effort=fast", BRIEFLY]) == 0
    assert "turned back" in capsys.readouterr().out

    for _ in range(2):  # The second replaces the first, and so must know it for its own.
        assert main(["predict", "fixed", "new", "--out=labels.csv"]) == 0
    assert not list(tmp_path.glob("*backup*"))
    rows = list(csv.DictReader((tmp_path / "labels.csv").read_text().splitlines()))
    assert [row["change"] for row in rows] == ["none", "rot90"]
    assert [row["angle"] for row in rows] == ["0", "90"]


def test_a_folder_named_sample_is_not_taken_for_the_digits(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_pictures(tmp_path / "sample", scenes(3))
    assert main(["repair", str(trained), "sample", "--against=blur", "--out=new"]) == 1
    assert "write ./sample" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("few --against=blur --out=new", "needs at least 40, and has 3"),
        ("few --against=blurr --out=new", "Did you mean blur"),
        ("few --against=rotation:200 --out=new", "between 0 and 180"),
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
