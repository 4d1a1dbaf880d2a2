import csv
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from rcjax.cli import main
from tests.detectors import blocks, bring, bring_detector, mask_of, segmenter

PHOTOS, CORNERS = blocks(2)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """One photo is stored on its side, with the EXIF tag that sets it upright."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos/inner").mkdir(parents=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PHOTOS[0]).save("photos/a.png")
    Image.fromarray(np.rot90(PHOTOS[1])).save("photos/a.tif", exif=exif)
    Image.fromarray(0 * PHOTOS[0]).save("photos/inner/empty.png")
    return tmp_path


def test_boxes_are_written_as_csv_and_as_cocos_json_and_drawn(folder):
    bring_detector("yolox", folder, classes=["=1+1", "green"])
    assert main(["predict", "mine", "photos", "--out", "boxes.csv", "--draw", "drawn/"]) == 0
    with (folder / "boxes.csv").open() as file:
        *rows, empty = csv.DictReader(file)
    found = [[float(row[x]) for x in ("left", "top", "right", "bottom")] for row in rows]
    np.testing.assert_allclose(found, CORNERS.reshape(-1, 4), atol=2)
    assert rows[0]["class_name"] == "'=1+1"
    assert empty["path"].endswith("empty.png") and not empty["score"]
    left, top, _, bottom = np.int64(found[1])
    drawn = np.array(Image.open("drawn/a.png.jpg"), int)
    assert abs(drawn - PHOTOS[0])[(top + bottom) // 2, left : left + 2].max() > 100

    assert main(["predict", "mine", "photos", "--out", "boxes.json", "--min-score", "0.85"]) == 0
    coco = COCO("boxes.json")
    assert [(x["height"], x["width"]) for x in coco.imgs.values()][:2] == [
        x.shape[:2] for x in PHOTOS
    ]
    wanted = np.hstack([CORNERS[:, 0, :2], CORNERS[:, 0, 2:] - CORNERS[:, 0, :2]])
    np.testing.assert_allclose([x["bbox"] for x in coco.anns.values()], wanted, atol=2)
    assert json.loads((folder / "boxes.json").read_text())["categories"][0]["name"] == "=1+1"


def test_masks_are_written_as_png_and_never_over_a_photo(folder, capsys):
    bring(segmenter(), folder, task="masks")
    assert main(["predict", "mine", "photos", "--out", "masks/", "--draw", "drawn"]) == 0
    for name, photo, corners in zip(["a.png.png", "a.tif.png"], PHOTOS, CORNERS, strict=True):
        assert np.mean(np.array(Image.open(f"masks/{name}")) == mask_of(photo, corners)) > 0.96
    assert not np.array(Image.open("masks/inner/empty.png")).any()
    assert (folder / "drawn/inner/empty.jpg").exists()

    before = (folder / "photos/inner/empty.png").read_bytes()
    refused = {
        "overwrite an image": ["--out", "photos"],
        "give a folder": ["--out", "m.csv"],
        "--out DIR": [],
    }
    for message, flags in refused.items():
        assert main(["predict", "mine", "photos", *flags]) == 1
        assert message in capsys.readouterr().err
    assert (folder / "photos/inner/empty.png").read_bytes() == before
