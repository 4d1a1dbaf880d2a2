"""Labels and values are audited as the model gives them. NumPy on `predict` is the reference."""

import functools

import numpy as np
import pytest

import rcjax
from rcjax import measures, plots
from rcjax.auditing.text import format_scores
from rcjax.cli.repair_table import format_repair
from tests.helpers import scenes, write_pictures

PHOTOS = scenes(60)[:, :, :16]


def features(pixels):
    """Two that a half turn alters, and one that it doesn't."""
    rows = pixels.mean(axis=(1, 3))
    return np.stack([rows[:, 0] - rows[:, 5], rows[:, 6] - rows[:, 8], rows.mean(axis=1)], axis=1)


@functools.cache
def model_of(task, gain=1.0):
    usual = features(PHOTOS / 255)

    def function(pixels):
        x = gain * (features(pixels) - usual.mean(axis=0)) / usual.std(axis=0) + 0.5
        return 1 / (1 + np.exp(-x)) if task == "labels" else x * [10, 0.1, 1] + [40, 2, -7]

    names = ["age", "tilt", "light"]
    return rcjax.from_function(function, size=16, classes=names, task=task)


def agrees(task, clean, changed):
    if task == "labels":
        return ((clean > 0.5) == (changed > 0.5)).all(axis=1)
    return (abs(changed - clean) <= 0.25 * clean.std(axis=0)).all(axis=1)


def dimmed(pictures):
    """In one corner."""
    pictures = pictures.copy()
    pictures[..., 0, 0, :] //= 2
    return pictures


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Its subfolders are named like the outputs, and are no truth for them."""
    root = tmp_path_factory.mktemp("data")
    for name, some in zip(["age", "tilt"], np.split(PHOTOS, 2), strict=True):
        write_pictures(root / name, some)
    return root


@pytest.mark.parametrize("task", ["labels", "values"])
def test_agreement_and_the_mean_change_are_those_of_predict(task, data, tmp_path):
    model = model_of(task)
    report = rcjax.audit(model, data, against=["rot180", dimmed], out=tmp_path)
    (entry,), clean = report["models"], model.predict(PHOTOS)
    changed = {"rot180": PHOTOS[:, ::-1, ::-1], "dimmed": dimmed(PHOTOS)}
    changed = {name: model.predict(pictures) for name, pictures in changed.items()}
    for name, scores in changed.items():
        assert entry["agreement"][name] == agrees(task, clean, scores).mean() < 1
        assert entry["mean_changes"][name] == pytest.approx(abs(scores - clean).mean(0), abs=1e-5)
    assert entry["agreement"]["dimmed"] > 0
    assert not report["labelled"] and "two answers agree if" in report["summary"][-1]

    case, page = entry["failures"][0], (tmp_path / "report.html").read_text()
    given = changed[case["distortion"]][case["index"]]
    shown = [float(item.split()[1]) for item in case["answer"].split("; ") if item != "no label"]
    assert shown == pytest.approx(given[given > 0.5] if task == "labels" else given, rel=0.01)
    assert case["answer"].replace("; ", "\n") in page
    for text in (page, format_scores(report)):
        assert "Δ age" in text and f"{entry['mean_changes']['rot180'][0]:.3g}" in text


def test_the_papers_measures_agree_with_the_audits_own_scores(data):
    model = model_of("values")  # Their tolerance depends on all the images.
    scores = measures.accuracy(model, data, ["rot180", "RTS"])["agreement"]
    assert measures.worst_case(model, data, draws=1)["worst_case"]["agreement"] == scores["RTS"]
    (entry,) = rcjax.audit(model, data, quick=True, figures=True)["models"]
    sample = measures.accuracy(model, data, "rot180", images=24)["agreement"]["rot180"]
    assert entry["curves"]["angle"]["agreement"][-1] == sample
    assert entry["spin"]["right"][30] and "confidence" not in entry["spin"]
    assert len(plots.spin(entry).axes) == 2
    assert not entry["advice"]["finetune_command"]


@pytest.mark.parametrize("task", ["labels", "values"])
def test_one_answer_to_everything_fails_the_gate(task, data):
    for gain, passes in {1: True, 1e-4: False}.items():
        report = rcjax.audit(model_of(task, gain), data, against="rot180", fail_under=0)
        assert report["gate"]["passed"] == passes == (not report["models"][0]["one_answer"])


def test_a_repairs_table_asks_the_task(monkeypatch):
    monkeypatch.setattr("rcjax.repairing.examples._QUALITIES", [None])  # No photo is saved again.
    model = model_of("values")
    report = rcjax.repair(model, PHOTOS, dimmed, budget=0.1).report
    clean = model.predict(held_out := PHOTOS[np.random.RandomState(0).permutation(60)[:15]])
    changed, row = model.predict(dimmed(held_out)), report["changes"]["dimmed"]
    assert row["before"] == agrees("values", clean, changed).mean() < 1
    assert row["mean_change"][0] == pytest.approx(abs(changed - clean).mean(), rel=1e-3)
    assert "mean absolute change" in format_repair(report)
