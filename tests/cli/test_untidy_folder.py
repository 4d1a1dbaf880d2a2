"""One folder as people keep it, through every command."""

import csv
import shutil

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from rcjax.cli import main
from rcjax.data.loader import Loader
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.sources import open_source

pillow_heif.register_heif_opener()  # To write such files.

ODD = {
    "a b ü 写真.JPG": (14, 10),
    "=1+1.PNG": (14, 10),
    "IMG_1.HEIC": (64, 48),
    "IMG_2.avif": (64, 48),
    "one pixel.png": (1, 1),
    "panorama.jpg": (20_000, 9),
}
GOOD = 36 + 2 * len(ODD)


@pytest.fixture(scope="module")
def untidy(photos, tmp_path_factory):
    folder = shutil.copytree(photos, tmp_path_factory.mktemp("untidy") / "my photos")
    for colour in ("red", "blue"):
        for name, size in ODD.items():
            Image.new("RGB", size, colour).save(folder / colour / name)
    for junk in (".DS_Store", "red/Thumbs.db", "red/._00.png", "__MACOSX/red/00.png", "notes.txt"):
        (folder / junk).parent.mkdir(parents=True, exist_ok=True)
        (folder / junk).write_bytes(b"junk")
    (folder / "red/up").symlink_to(folder)
    (folder / "red/itself").symlink_to("itself")
    (folder / "green/cut.jpg").write_bytes(b"\xff\xd8\xff")
    return folder


def test_predict_embed_and_search_cover_the_good_images_and_name_the_broken_one(
    untidy, trained, tmp_path, capsys
):
    model, folder, vectors = str(trained), str(untidy), str(tmp_path / "all.npz")
    assert main(["embed", model, folder, "--out", vectors]) == 1
    assert np.load(vectors)["embeddings"].shape[0] == GOOD
    for command in (["predict", model, folder], ["search", model, vectors, folder, "--top=1"]):
        assert main(command) == 1
        out, err = capsys.readouterr()
        assert len(list(csv.DictReader(out.splitlines()))) == GOOD and "cut.jpg" in err


def test_training_gets_every_good_image(untidy):
    source = open_source(untidy)
    loader = Loader(source.train, Preprocessing(8, 8, (0,) * 3, (1,) * 3), GOOD + 1)
    assert source.classes == ("blue", "green", "red")
    assert len(set(next(loader.in_order_as_trained()).index)) == GOOD
    assert loader.skipped.names() == [str(untidy / "green/cut.jpg")]


@pytest.mark.slow
@pytest.mark.usefixtures("small_dinov2")
def test_repair_and_audit(untidy, trained, tmp_path, capsys):
    model, folder = str(trained), str(untidy)
    changes = "--against=quarter-turns,third,blur"
    assert main(["repair", model, folder, changes, f"--out={tmp_path}/fixed", "--budget=0.1"]) == 0
    assert "cut.jpg" in capsys.readouterr().err
    assert main(["audit", model, f"--data={folder}", f"--out={tmp_path}", "--quick"]) == 0
    assert f"{GOOD} " in (tmp_path / "report.html").read_text()
    assert "cut.jpg" in capsys.readouterr().err
