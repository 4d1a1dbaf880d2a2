import csv
import shutil

import numpy as np
import pytest

import rcjax
from rcjax.cli import main
from tests.helpers import ROOT


def search(capsys, *arguments):
    status = main(["search", *map(str, arguments)])
    output = capsys.readouterr()
    return status, list(csv.DictReader(output.out.splitlines())), output.err


def test_a_folder_and_its_embeddings_give_the_same_rows(trained, photos, tmp_path, capsys):
    query = photos / "red/03.png"
    status, rows, _ = search(capsys, trained, photos, query, photos / "blue")
    assert (status, len(rows)) == (0, 4 * 13)
    assert rows[0] == {"query": str(query), "rank": "1", "path": str(query), "distance": "0.000000"}
    assert all(row["query"].split("/")[-2] == row["path"].split("/")[-2] for row in rows)
    main(["embed", str(trained), str(photos), "--out", str(tmp_path / "gallery.npz")])
    assert search(capsys, trained, tmp_path / "gallery.npz", query, photos / "blue")[1] == rows
    assert len(rcjax.search(trained, tmp_path / "gallery.npz", query, top=1000)) == 36


def test_a_query_comes_before_its_copies_and_names_stay_text(
    trained, photos, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for name in ("=1.png", "@2.png", "c.png"):
        shutil.copy(photos / "red/00.png", name)
    (tmp_path / "broken.png").write_text("no")
    status, rows, errors = search(capsys, trained, ".", ".", "--top=1")
    assert [row["path"] for row in rows] == ["./=1.png", "./@2.png", "c.png"]
    assert all(row["query"] == row["path"] for row in rows)
    assert status == 1 and "broken.png" in errors


@pytest.mark.parametrize(
    ("edit", "flags", "message"),
    [
        ({}, [], "incompatible model"),
        ({"embeddings": np.full((3, 4), np.nan)}, [], "not finite"),
        ({"embeddings": np.zeros(4)}, [], "one row"),
        ({"format_version": 99}, [], "Upgrade"),
        ({}, ["--top=0"], "1 or more"),
        ({}, ["--out=gallery.npz"], "overwrite the gallery"),
    ],
)
def test_a_mistake_is_explained(
    edit, flags, message, trained, photos, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    np.savez("gallery.npz", **dict(np.load(ROOT / "tests/stored/embeddings-1.npz")) | edit)
    status, rows, errors = search(capsys, trained, "gallery.npz", photos, *flags)
    assert (status, rows) == (1, []) and message in errors
