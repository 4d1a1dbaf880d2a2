import logging
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from flax import struct
from PIL import Image

import rcjax
from rcjax.changes.names import parse_changes
from rcjax.core.sizes import Size
from rcjax.repairing import padding
from rcjax.repairing.orienting.angles import Turns
from rcjax.repairing.orienting.judge import Judge
from rcjax.repairing.orienting.orienter import Orienter
from rcjax.repairing.parts import Bound
from rcjax.repairing.repair import Repair
from rcjax.repairing.restoring.gate import Gate, GateNetwork, gate_input
from rcjax.repairing.restoring.lenses import LinearLens
from rcjax.repairing.restoring.restorer import Restorer, Stack
from rcjax.repairing.restoring.veil import veil_lens
from tests.detectors import (
    LAYOUTS,
    blocks,
    bring,
    bring_detector,
    mask_of,
    segmenter,
    write_labelled,
)
from tests.helpers import BUDGET, leaves, write_pictures
from tests.onnx_graphs import run, session

PHOTOS, CORNERS = blocks(3)


class SureGuide(struct.PyTreeNode):
    belief: Any

    def __call__(self, model, pixels):
        return self.belief[None] + 0 * pixels[:, 0, 0, :1]


def turning(model, degrees):
    """A repair that takes every photo to be turned by so much."""
    turns = Turns.among(parse_changes("rotation" if degrees % 90 else "quarter-turns"))
    guide = SureGuide(jnp.where(jnp.arange(360) == degrees, 0, -50.0))
    judge = Judge(jnp.zeros(2), jnp.zeros(2), jnp.ones(2), jnp.zeros(5 if degrees % 90 else 4))
    direction = jnp.zeros(model.embed(PHOTOS[0]).shape[1])
    return Repair(
        model.host, Orienter(turns, guide, judge, direction, jnp.ones(2), jnp.zeros(()))
    ).predictor({})


def always(model, stack):
    """A repair whose gate gives every photo the stack."""
    fit = model.preprocessing
    network = Bound.init(GateNetwork(1, 4), 0, gate_input(fit, fit.fit(PHOTOS[0])[None]))
    return Repair(model.host, None, Restorer(Gate(network, jnp.array([-1e9])), (stack,))).predictor(
        {}
    )


def served(model, folder, **options):
    """The drop-in file, opened as a plain model."""
    rcjax.export(model, folder / "fixed.onnx", drop_in=True, **options)
    files = [session(folder / x) for x in ("fixed.onnx", "model.onnx")]
    assert len({str([(x.name, x.type) for x in each.get_outputs()]) for each in files}) == 1
    return rcjax.load(folder / "fixed.onnx")


@pytest.mark.parametrize(
    ("layout", "size", "degrees"),
    [
        ("yolox", (64, 64), 90),
        ("yolov5", (64, 96), 270),
        ("yolov8", (64, 64), 180),
        ("detr", (64, 96), 90),
        ("three outputs", (64, 64), 270),
    ],
)
def test_boxes_come_back_in_the_photos_own_frame(layout, size, degrees, tmp_path):
    model = turning(bring_detector(layout, tmp_path, size), degrees)
    assert model.angles(PHOTOS).tolist() == [degrees] * 3
    for each in (model, served(model, tmp_path, static=layout == "yolov8")):
        np.testing.assert_allclose([x.corners for x in each.predict(PHOTOS)], CORNERS, atol=2.5)


@pytest.mark.parametrize(
    ("form", "size", "options", "degrees"),
    [("maps", (64, 96), {}, 90), ("channels last", (128, 128), {"letterbox": 114}, 30)],
)
def test_masks_come_back_in_the_photos_own_frame(form, size, options, degrees, tmp_path):
    model = turning(
        bring(segmenter(form, ("n", 3, *size)), tmp_path, task="masks", **options), degrees
    )
    assert model.angles(PHOTOS).tolist() == [degrees] * 3
    for each in (model, served(model, tmp_path)):
        for found, photo, corners in zip(each.predict(PHOTOS), PHOTOS, CORNERS, strict=True):
            assert np.mean(found == mask_of(photo, corners)) > 0.96


def test_the_host_sees_the_whole_photo_upright(tmp_path):
    host = bring(segmenter(shape=(1, 3, 64, 96)), tmp_path, task="masks", letterbox=114)
    seen = turning(host, 90).features(np.rot90(PHOTOS[2]), "stage1")
    assert np.corrcoef(seen.ravel(), host.features(PHOTOS[2], "stage1").ravel())[0, 1] > 0.98


def test_a_drop_in_that_cant_turn_boxes_back_is_foretold(tmp_path, caplog, monkeypatch):
    model = bring_detector(LAYOUTS[-1], tmp_path)
    monkeypatch.setattr("rcjax.api.repairing.fit_repair", lambda *_: 1 / 0)
    with caplog.at_level(logging.WARNING), pytest.raises(ZeroDivisionError):
        rcjax.repair(model, blocks(40)[0], "rot90", effort="fast")
    assert "can't be exported with --drop-in" in caplog.text
    with pytest.raises(rcjax.RcjaxError, match="number of its boxes"):
        served(turning(model, 90), tmp_path)


def brightening(channels):
    params = {"kernel": jnp.eye(channels)[None, None], "bias": jnp.full(channels, 9.0)}
    return Bound(LinearLens(channels, 1), {"params": params})


def test_lenses_leave_the_padding_alone(tmp_path):
    host = bring_detector("after NMS", tmp_path)
    model = always(host, Stack("dark", brightening(3), ("stage2",), (brightening(4),)))
    for layer, stride in ("stage1", 1), ("stage2", 2):
        moved = abs(model.features(PHOTOS[0], layer) - host.features(PHOTOS[0], layer)).max(
            axis=(0, 2, 3)
        )
        assert np.flatnonzero(moved).tolist() == [*range(12 // stride, 52 // stride)]
    found, wanted = (x.predict(PHOTOS[0])[0].corners for x in (served(model, tmp_path), model))
    np.testing.assert_allclose(found, wanted, atol=0.01)


def test_the_gate_sees_mirror_images_in_place_of_padding(tmp_path):
    fit = bring_detector("yolox", tmp_path).preprocessing
    for photo in PHOTOS:
        pixels = fit.fit(photo)
        height, width = np.rint(64 * np.diag(fit.placement(Size(*photo.shape[:2])))[1::-1]).astype(
            int
        )
        margins = [((64 - x) // 2, (65 - x) // 2) for x in (height, width)]
        wanted = np.pad(pixels[:height, :width], [*margins, (0, 0)], "symmetric")
        np.testing.assert_array_equal(padding.mirrored(fit, jnp.float32(pixels[None]))[0], wanted)


def test_the_veil_lens_lifts_haze_at_any_size_that_a_drop_in_is_given(tmp_path):
    graph = segmenter(shape=("n", 3, "h", "w"))
    host = bring(graph, tmp_path, task="masks", size=208, letterbox=114)
    lens, clear = veil_lens(host.preprocessing), leaves(1, 208)[0, :150] * [1, 1, 0]
    clear[:20] = 210  # The sky shows the airlight.
    hazy = host.preprocessing.fit(np.uint8(0.4 * clear + 0.6 * 210))
    assert abs(lens(jnp.float32(hazy[None]))[0, 79:179] - clear[50:]).mean() < 10

    served(always(host, Stack("field", lens, ("stage2",), (brightening(4),))), tmp_path)
    x = np.float32(hazy.transpose(2, 0, 1)[None] / 255)
    (whole,), (cropped,) = (
        run(onnx.load(tmp_path / "fixed.onnx"), y) for y in (x, x[:, :, 12:-12])
    )
    np.testing.assert_allclose(cropped, whole[:, :, 6:-6], atol=1e-3)


@pytest.mark.slow
def test_a_detectors_whole_way(tmp_path):
    data = write_labelled(tmp_path / "data", {"train": 80, "val": 24})
    bring_detector("yolox", tmp_path)
    names = [tmp_path / "mine", tmp_path / "fixed"]
    against = "dark:0.05,quarter-turns"
    report = rcjax.repair(
        names[0], data, against, out=names[1], effort="fast", budget=3 * BUDGET
    ).report
    assert report["photos"] + report["held_out"] == 80
    assert min(report["changes"]["rot90"][x] for x in ("before", "after", "found")) > 0.8
    served(rcjax.load(names[1]), tmp_path)
    audit = rcjax.audit(
        [*names, tmp_path / "fixed.onnx"], data, against=against, out=tmp_path / "out"
    )
    host, repair, file = (entry["map50"] for entry in audit["models"])
    assert host["dark:0.05"] < 0.05 and min(repair.values()) > 0.9
    assert file == pytest.approx(repair, abs=0.01)
    assert audit["comparisons"][0]["shipping"]["worth_shipping"]


@pytest.mark.slow
def test_a_segmenter_is_repaired_from_hazy_field_photos(tmp_path):
    data, field = write_labelled(tmp_path / "data", {"train": 60, "val": 20}), tmp_path / "field"
    write_labelled(field, {"train": 30, "val": 20}, seed=5)
    for file in field.glob("images/*/*.png"):
        Image.fromarray(np.uint8(0.3 * np.array(Image.open(file)) + 140)).save(file)
    host = bring(segmenter(), tmp_path, task="masks", letterbox=114)
    fixed = rcjax.repair(host, data, like=field, budget=3 * BUDGET)
    report = rcjax.audit({"host": host, "fixed": fixed}, data, like=field, out=tmp_path / "out")
    scores = report["field"]["models"]
    assert scores["host"]["miou"] < 0.4 and scores["fixed"]["miou"] > 0.8
    assert report["comparisons"][0]["shipping"]["worth_shipping"]


def test_a_change_of_ones_own_that_mirrors_is_refused(tmp_path):
    photos = write_pictures(tmp_path / "photos", blocks(40)[0])
    with pytest.raises(rcjax.RcjaxError, match="turns or mirrors"):
        rcjax.repair(bring_detector("detr", tmp_path), photos, {"flip": lambda x: x[:, ::-1]})
