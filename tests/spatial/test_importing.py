"""Each layout gives the blocks' true places, in the photo's own pixels."""

import cv2
import numpy as np
import onnx
import pytest

import rcjax
from rcjax.core.sizes import Size
from rcjax.data.preprocessing import Preprocessing
from tests.detectors import (
    LAYOUTS,
    NAMES,
    blocks,
    bring,
    bring_detector,
    detector,
    mask_of,
    segmenter,
)
from tests.onnx_graphs import Sketchpad, residual_features

PHOTOS, CORNERS = blocks(3)


def assert_finds_blocks(model):
    for boxes, corners in zip(model.predict(PHOTOS), CORNERS, strict=True):
        assert boxes.classes.tolist() == [0, 1]
        np.testing.assert_allclose(boxes.scores, [0.9, 0.8], atol=0.02)
        np.testing.assert_allclose(boxes.corners, corners, atol=2)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_the_true_boxes(layout, tmp_path):
    model = bring_detector(layout, tmp_path, size=(64, 96))
    assert_finds_blocks(model)
    assert [len(x) for x in model.predict([PHOTOS[0], 0 * PHOTOS[0]], min_score=0.85)] == [1, 0]
    assert (model.preprocessing.letterbox is None) == (layout == "detr")
    assert all(tap.grid is None for tap in model.host.taps) and model.host.taps


@pytest.mark.parametrize(
    "options", [{"squash": True}, {"letterbox": 0, "interpolation": "bicubic"}]
)
def test_boxes_are_placed_whatever_the_framing(options, tmp_path):
    assert_finds_blocks(bring_detector("yolov8", tmp_path, **options))


@pytest.mark.parametrize("evenly", [True, False])
def test_a_letterbox_is_opencvs_and_says_where_the_photo_lies(evenly):
    rng = np.random.default_rng(0)
    fit = Preprocessing(
        (48, 64),
        (48, 64),
        (0,) * 3,
        (1,) * 3,
        interpolation="opencv",
        letterbox=114,
        pads_evenly=evenly,
    )
    for height, width in rng.integers(3, 300, (20, 2)):
        photo, ratio = (
            rng.integers(0, 256, (height, width, 3), np.uint8),
            min(48 / height, 64 / width),
        )
        sides = [
            max(1, round(x * ratio) if evenly else int(x * ratio + 1e-9)) for x in (width, height)
        ]
        left, top = (np.subtract([64, 48], sides) // 2 * evenly).tolist()
        margins = top, 48 - sides[1] - top, left, 64 - sides[0] - left
        wanted = cv2.copyMakeBorder(
            cv2.resize(photo, sides), *margins, cv2.BORDER_CONSTANT, value=[114] * 3
        )
        np.testing.assert_allclose(fit.fit(photo).astype(int), wanted, atol=1)
        corners = fit.placement(Size(height, width)) @ [[0, 1], [0, 1], [1, 1]]
        np.testing.assert_allclose(
            corners[:2].T * [64, 48], [[left, top], np.add([left, top], sides)], atol=1e-6
        )


@pytest.mark.parametrize(
    ("layout", "metadata"),
    [
        ("yolov8", {"task": "detect", "imgsz": "[64, 64]"}),
        ("xyxy", {"task": "detect", "imgsz": "[64, 64]", "end2end": "True"}),
        ("xyxy", {"task": "detect", "imgsz": "[64, 64]", "args": "{'batch': 1, 'nms': True}"}),
        ("yolov5", {"stride": "32"}),
    ],
)
def test_metadata_gives_every_setting(layout, metadata, tmp_path):
    onnx.helper.set_model_props(graph := detector(layout), metadata | {"names": "{0: 'a', 1: 'b'}"})
    onnx.save(graph, tmp_path / "model.onnx")
    assert_finds_blocks(model := rcjax.load(tmp_path / "model.onnx"))
    assert model.classes == ("a", "b") and model.preprocessing.letterbox == 114


@pytest.mark.parametrize(
    ("layout", "options", "message"),
    [
        ("yolov8", {"task": "boxes"}, "(?s)Give --boxes.*yolox"),
        ("yolov8", {}, "--boxes yolox.yolov5"),
        ("yolov8", {"boxes": "yolov5"}, r"it gives output0 \[1, 6, 86\]"),
        ("yolov5", {"boxes": "yolox"}, "boxes outside the picture"),
        ("yolox", {"boxes": "yolov5"}, "all lie in one place"),
        ("xyxy", {"boxes": "xyxy"}, "Name them with --classes"),
        ("xyxy", {"boxes": "xyxy", "classes": ["red"]}, "not among its 1"),
        ("detr", {"boxes": "detr", "classes": ["a", "b", "c"]}, "2 outputs, but 3"),
        ("detr", {"boxes": "detr", "task": "masks"}, "--boxes is for --task boxes"),
        ("detr", {"boxes": "detr", "letterbox": 300}, "at most 255"),
        ("detr", {"boxes": "detr", "letterbox": 0, "squash": True}, "leave out --resize"),
        ("detr", {"task": "masks"}, "none of its outputs is a map"),
    ],
)
def test_a_layout_is_never_guessed_and_a_wrong_one_is_refused(layout, options, message, tmp_path):
    with pytest.raises(rcjax.RcjaxError, match=message):
        bring(detector(layout), tmp_path, **options)


@pytest.mark.parametrize(
    "form", ["maps", "channels last", "sigmoids", "one logit", "one probability"]
)
def test_each_form_of_mask_gives_the_true_one(form, tmp_path):
    names = ["red"] if "one" in form else NAMES if form == "sigmoids" else ["background", *NAMES]
    options = {"letterbox": 0} if form == "maps" else {}
    model = bring(segmenter(form), tmp_path, task="masks", classes=names, **options)
    assert model.classes[:2] == ("background", "red")
    for found, photo, corners in zip(model.predict(PHOTOS), PHOTOS, CORNERS, strict=True):
        assert np.mean(found == mask_of(photo, corners[: len(model.classes) - 1])) > 0.96


def test_the_layout_and_the_padding_are_part_of_a_fingerprint(tmp_path):
    forms = {}, {"letterbox": 0}, {"squash": True}
    assert len({bring_detector("yolov5", tmp_path, **x).fingerprint for x in forms}) == 3


def test_raw_outputs_are_no_tokens(tmp_path):
    """Grids of 8 by 8 and 2 by 2 have as many rows as 64 patches and four leading tokens."""
    pad = Sketchpad()
    _, maps = residual_features(pad)
    grids = (pad("Reshape", pad.conv(maps[1], 8, 7, n), [1, 7, -1]) for n in (1, 4))
    rows = pad("Concat", *(pad("Transpose", x, perm=[0, 2, 1]) for x in grids), axis=1)
    model = bring(pad.model([1, 3, 16, 16], {"output": rows}), tmp_path, task="raw")
    assert model.host.taps and not any(tap.grid for tap in model.host.taps)


def test_what_has_no_meaning_for_boxes_is_refused(tmp_path):
    model = bring_detector("detr", tmp_path)
    with pytest.raises(rcjax.RcjaxError, match="give --drop-in"):
        rcjax.export(model, tmp_path / "out.onnx")
    with pytest.raises(rcjax.RcjaxError, match="Use an audit"):
        rcjax.measures.curves(model, PHOTOS)
