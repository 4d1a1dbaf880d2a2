import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

import rcjax
from benchmarks.detection import judge
from rcjax.cli import main
from rcjax.data.regions import Boxes, Mask
from rcjax.evaluation.intervals import jackknife_difference
from rcjax.evaluation.region_metrics import mean_ap, mean_iou
from tests.detectors import blocks, bring, bring_detector, mask_of, segmenter, write_labelled

MOVING = "rot90", "rotation:20", "rot270+blur:0.3@input", "T", "S"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("data"), {"train": 3, "val": 12})


def test_map_is_pycocotools():
    rng = np.random.default_rng(0)
    corners = [
        np.sort(rng.random((n, 2, 2)), axis=1).reshape(-1, 4) for n in rng.integers(0, 6, 20)
    ]
    truth = [Boxes.of(x, rng.integers(3, size=len(x))) for x in corners]
    found = [
        Boxes.of(x.corners + rng.normal(0, 0.01, (len(x), 1)), x.classes % 2, rng.random(len(x)))
        for x in truth
    ]

    def rows(images):
        places = (
            np.hstack([x.corners[:, :2], x.corners[:, 2:] - x.corners[:, :2]]) for x in images
        )
        return [
            np.column_stack([x.classes, y, x.scores]).tolist()
            for x, y in zip(images, places, strict=True)
        ]

    every, _ = mean_ap(truth, found)
    assert 0.2 < every[0] == pytest.approx(judge.mean_ap(rows(truth), rows(found)) / 100)
    others = [rows([x for n, x in enumerate(each) if n % 10]) for each in (truth, found)]
    assert every[1] == pytest.approx(judge.mean_ap(*others) / 100)


def test_mean_iou_is_scikit_learns():
    truth, found = np.random.default_rng(0).integers([[[[-1]]], [[[0]]]], 3, (2, 4, 6, 5))
    wanted = jaccard_score(truth[truth >= 0], found[truth >= 0], average="macro")
    assert mean_iou([*map(Mask.of, truth)], [*map(Mask.of, found)], 7)[0] == pytest.approx(wanted)


def test_the_jackknifes_interval_covers_a_true_mean_as_often_as_it_says():
    samples = np.random.default_rng(0).normal(0.1, 0.3, (400, 10))
    replicates = np.c_[samples.mean(1), (samples.sum(1, keepdims=True) - samples) / 9]
    bounds = np.array([jackknife_difference(0 * x, x)["interval"] for x in replicates])
    assert np.mean((bounds[:, 0] < 0.1) & (bounds[:, 1] > 0.1)) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("labels", [True, False])
def test_the_true_boxes_move_with_the_picture(data, labels, tmp_path):
    """This detector finds a block wherever it is, so only darkness can hurt it."""
    model = bring_detector("yolox", tmp_path, classes=["red", "green"])
    report = rcjax.audit(
        model, data, against=[*MOVING, "dark:0.03"], labels=labels, out=tmp_path / "out"
    )
    (entry,) = report["models"]
    scores = entry["map50" if labels else "agreement"]
    assert min(scores[x] for x in ("none", *MOVING)) > 0.85 and scores["dark:0.03"] < 0.05
    assert entry["images"]["none"] == 12 and entry["verdicts"]["dark:0.03"] == "hurts"
    drops = [np.subtract(*case["match"]) for case in entry["failures"]]
    assert drops == sorted(drops, reverse=True) and entry["failures"][0]["answer"] == "nothing"
    assert (tmp_path / "out/report.html").read_text().count(', before"') == len(drops)


def test_the_true_masks_move_with_the_picture_and_can_fail_a_check(data, tmp_path, capsys):
    bring(segmenter(), tmp_path, task="masks", letterbox=0)
    command = ["audit", str(tmp_path / "mine"), "--data", str(data), "--out", str(tmp_path / "out")]
    assert main([*command, "--against", ",".join([*MOVING, "R"]), "--fail-under", "85"]) == 0
    assert main([*command, "--against", "dark:0.2", "--fail-under", "85"]) == 3
    assert "Mean IoU (%)" in capsys.readouterr().out


def test_a_large_photo_keeps_its_size_for_its_mask(tmp_path):
    ((photo,), (corners,)), size = blocks(1), (1600, 1000)
    Image.fromarray(photo).resize(size).save(tmp_path / "a.jpg")
    Image.fromarray(mask_of(photo, corners)).resize(size, Image.NEAREST).save(
        tmp_path / "a_mask.png"
    )
    report = rcjax.audit(
        bring(segmenter(), tmp_path / "model", task="masks"), tmp_path, against="rot90"
    )
    assert min(report["models"][0]["miou"].values()) > 0.85


def test_labels_that_match_nothing_are_doubted_and_drawn(data, tmp_path):
    model = bring_detector("detr", tmp_path, classes=["green", "red"])
    report = rcjax.audit(model, data, against="blur", out=tmp_path / "out")
    (entry,) = report["models"]
    assert "almost nothing" in entry["advice"]["headline"] and entry["verdicts"] == {
        "blur": "unsure"
    }
    assert {case["distortion"] for case in entry["failures"]} == {"none"}


def test_a_detector_that_finds_nothing_is_not_called_sound(data, tmp_path):
    blind = bring_detector("detr", tmp_path, mean=(2, 2, 0))
    report = rcjax.audit(blind, data, against="blur", labels=False, fail_under=0.5)
    assert report["models"][0]["one_answer"]["answer"] == "nothing" and not report["gate"]["passed"]
    with pytest.raises(rcjax.RcjaxError, match="boxes and masks"):
        rcjax.audit([blind, bring(segmenter(), tmp_path / "other", task="masks")], data)
