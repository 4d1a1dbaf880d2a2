"""The same labels give the same truth, however their tools lay them out."""

import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import rcjax
from rcjax.core.sizes import Size
from rcjax.evaluation.annotated import open_annotated
from rcjax.evaluation.splits import open_splits
from rcjax.hosts.tasks import BOXES, MASKS
from tests.detectors import blocks, mask_of, write_labelled

PHOTOS, CORNERS = blocks(3, seed=1)
DETECTOR = SimpleNamespace(task=BOXES, classes=("other", "green", "red"))


def truths(source, model=DETECTOR):
    data = open_annotated(source, [model], labels=True)
    places, found = data.labels_for(model), []
    for index in sorted(data.indices):
        size = Size(*data.dataset(True).read(index)[0].shape[:2])
        found.append(
            data.annotations.labels[data.name(index)](size).relabelled(places).in_pixels(size)
        )
    return found


def assert_is_truth(source):
    for boxes, corners in zip(truths(source), CORNERS, strict=True):
        assert boxes.classes.tolist() == [2, 1]
        np.testing.assert_allclose(boxes.corners, corners, atol=0.01)


@pytest.fixture
def root(tmp_path):
    return write_labelled(tmp_path / "set", {"train": 2, "val": 3})


def as_coco(file, prefix=""):
    images = [
        {"id": 7 + n, "file_name": f"{prefix}{n:03}.png", "height": len(x), "width": x.shape[1]}
        for n, x in enumerate(PHOTOS)
    ]
    objects = [
        {"image_id": 7 + n, "category_id": [90, 3][kind], "bbox": [*box[:2], *box[2:] - box[:2]]}
        for n, boxes in enumerate(CORNERS)
        for kind, box in enumerate(boxes)
    ]
    names = [{"id": 0, "name": "blocks"}, {"id": 90, "name": "red"}, {"id": 3, "name": "Green"}]
    file.parent.mkdir(exist_ok=True)
    file.write_text(
        json.dumps({"images": images, "annotations": objects, "categories": names}, indent=1)
    )
    return file


@pytest.mark.parametrize("source", ["", "data.yaml", "images", "images/val"])
def test_yolos_layout(root, source):
    assert_is_truth(root / source)


def test_roboflows_layouts_and_labels_beside_their_photos(root):
    for split, name in [("train", "train"), ("val", "valid")]:
        for part in ("images", "labels"):
            shutil.copytree(root / part / split, root.parent / "flow" / name / part)
    flow = root.parent / "flow"
    paths = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    (flow / "data.yaml").write_text(f"path: /elsewhere\n{paths}names:\n  1: green\n  0: red\n")
    assert_is_truth(flow)
    assert_is_truth(flow / "data.yaml")

    shutil.copytree(root / "images/val", flat := root.parent / "a/b/flat")
    as_coco(flat / "_annotations.coco.json")
    assert_is_truth(flat)
    (flat / "_annotations.coco.json").unlink()
    shutil.copytree(root / "labels/val", flat, dirs_exist_ok=True)
    (flat / "classes.txt").write_text("red\ngreen\n")
    assert_is_truth(flat)


@pytest.mark.parametrize("prefix", ["", "C:\\data\\val2017\\"])
def test_cocos_layout(root, prefix):
    for split in ("train", "val"):
        shutil.copytree(root / "images" / split, root.parent / f"coco/{split}2017")
    file = as_coco(root.parent / "coco/annotations/instances_val2017.json", prefix)
    for other in ("instances_train2017", "captions_val2017"):
        file.with_stem(other).write_text("{}")
    for source in (file, file.parents[1], file.parents[1] / "val2017"):
        assert_is_truth(source)
    Image.fromarray(np.rot90(PHOTOS[0])).save(file.parents[1] / "val2017/000.png")
    with pytest.raises(rcjax.RcjaxError, match="EXIF"):
        truths(file)
    file.write_text(re.sub(r'("bbox": \[\s*)[\d.]+', r"\1NaN", file.read_text(), count=1))
    with pytest.raises(rcjax.RcjaxError, match=r"annotations\[0\]\.bbox"):
        truths(file)
    file.write_text(file.read_text().replace('"width"', "width", 1))
    with pytest.raises(rcjax.RcjaxError, match=r"Line 7 of .*instances_val2017\.json"):
        truths(file)


def test_untidy_lines_and_polygons_read_alike_and_no_lines_mean_no_objects(root):
    lines = (root / "labels/val/000.txt").read_text().splitlines()
    (left, top, right, bottom) = CORNERS[0, 1] / [128, 80, 128, 80]
    polygon = f"1.0 {left} {top} {right} {top} {right} {bottom}"
    text = "\ufeff" + lines[0].replace(" ", "\t") + f" 0.9 \r\n\r\n{polygon}"
    (root / "labels/val/000.txt").write_bytes(text.encode())
    (root / "labels/val/001.txt").rename(root / "labels/val/001.png.txt")
    assert_is_truth(root)
    (root / "labels/val/001.png.txt").write_text("")
    (root / "labels/val/002.txt").unlink()
    assert [len(x) for x in truths(root)] == [2, 0, 0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 0.5 0.5 0.2", "4 numbers"),
        ("0 0.5 0.5 0.2 0.2 0.9 0.1 0.1", "8 numbers"),
        ("0 0,5 0,5 0,2 0,2", "other than numbers"),
        ("red 0.5 0.5 0.2 0.2", "other than numbers"),
        ("2 0.5 0.5 0.2 0.2", "from 0 to 1"),
        ("0 50 50 20 20", "not pixels"),
        ("0 nan 0.5 0.2 0.2", "not pixels"),
        ("0 0.5 0.5 -0.05 0.2", "negative"),
    ],
)
def test_a_malformed_label_is_named_with_its_line(root, line, cause):
    (root / "labels/val/001.txt").write_text(f"0 0.5 0.5 0.1 0.1\n\n{line}\n")
    with pytest.raises(rcjax.RcjaxError, match=rf"Line 3 of .*001\.txt is malformed.*{cause}"):
        truths(root)


def test_a_class_that_the_model_lacks_is_refused(root):
    with pytest.raises(rcjax.RcjaxError, match="'green'"):
        truths(root, SimpleNamespace(task=BOXES, classes=("red", "blue")))


def test_masks_are_no_photos(root):
    source = open_splits(root, labels=False, spatial=True)(True)
    assert (source.train.size, source.validation.size) == (2, 3)
    shutil.copy(root / "masks/train/000.png", root / "images/train/000_mask.png")
    (root / "images/train/with_mask").mkdir()
    for name in ("with_mask/ann.png", "bob_mask.png"):
        shutil.copy(root / "images/train/000.png", root / "images/train" / name)
    assert open_splits(root, labels=False, spatial=True)(True).train.size == 4


def test_other_photos_with_the_same_names_dont_take_the_labels(root):
    shutil.copytree(root / "images", root / "field")
    assert open_annotated(root / "field", [DETECTOR], labels=True).annotations is None


def test_masks_as_people_save_them(root):
    wanted, file = mask_of(PHOTOS[0], CORNERS[0]), root / "masks/val/000.png"
    three, two = (SimpleNamespace(task=MASKS, classes=tuple(x)) for x in ("abc", "ab"))
    (with_palette := Image.fromarray(wanted)).putpalette([9, 9, 9, 255, 0, 0, 0, 255, 0])
    for image in (
        with_palette,
        Image.fromarray(np.uint16(wanted)),
        Image.fromarray(wanted).convert("RGB"),
    ):
        image.save(file)
        np.testing.assert_array_equal(truths(root, three)[0], wanted)
    for other in ("001", "002"):
        file.with_stem(other).unlink()
    white = Image.fromarray(np.uint8(255 * (wanted > 0)))
    for image in (white, white.convert("1"), white.convert("RGBA")):
        image.save(file)
        np.testing.assert_array_equal(truths(root, two), [wanted > 0])
    Image.fromarray(np.uint8([0, 1, 255])[wanted]).save(file)
    np.testing.assert_array_equal(truths(root, two)[0], np.array([0, 1, -1])[wanted])

    refused = {
        "in colour": with_palette.convert("RGB"),
        "the value 2": with_palette,
        "doesn't fit": white.rotate(90, expand=True),
    }
    for message, image in refused.items():
        image.save(file)
        with pytest.raises(rcjax.RcjaxError, match=rf"000\.png .*{message}"):
            truths(root, two)
