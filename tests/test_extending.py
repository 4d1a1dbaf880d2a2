"""Follows docs/development.md: each new file lies outside the package, and a table gains a line."""

import json
import re
import runpy

import numpy as np
import onnx
import pytest

import rcjax
from rcjax.auditing import scoring
from rcjax.changes import names
from rcjax.cli import main
from rcjax.hosts import tasks
from rcjax.hosts.importers import table
from rcjax.papers.rccnn import pair_losses
from tests.helpers import ROOT, read_metrics, scenes, sketch_model, tiny_config, tiny_flags
from tests.known_models import brittle, write_lit
from tests.onnx_graphs import Sketchpad, session


@pytest.fixture
def new_file(tmp_path):
    def write_and_run(heading):
        section = (ROOT / "docs/development.md").read_text().split(f"### {heading}\n")[1]
        (tmp_path / "new.py").write_text(re.search(r"(?s)```python\n(.*?)```", section)[1])
        return runpy.run_path(str(tmp_path / "new.py"))

    return write_and_run


@pytest.mark.slow
def test_a_new_change_is_trained_on_and_scored(new_file, photos, tmp_path, monkeypatch):
    monkeypatch.setitem(names.FAMILIES, "wash", new_file("A change")["WASH"])
    config = tiny_config(photos, "rccnn:cls", method__transform="wash:0.3-0.9")
    config.eval.distortions = "wash,wash:0.9999"
    top1 = rcjax.train_and_evaluate(config, tmp_path / "run")["top1"]
    assert top1 == {"none": 1, "wash": 1, "wash:0.9999": pytest.approx(1 / 3)}
    assert read_metrics(tmp_path / "run")[0]["consistency/logits"] > 0  # Only wash parts the views.


def test_a_new_change_is_audited(new_file, tmp_path, monkeypatch):
    monkeypatch.setitem(names.FAMILIES, "wash", new_file("A change")["WASH"])
    rcjax.audit(brittle(), write_lit(tmp_path / "data", 4), against="wash:0.3", out=tmp_path)
    assert "0.3 wash" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_new_change_is_measured_and_repaired(new_file, monkeypatch):
    monkeypatch.setitem(names.FAMILIES, "wash", new_file("A change")["WASH"])
    host = sketch_model()
    repaired = rcjax.repair(host, scenes(200), "wash:0.3", budget=0.1)
    before, after = (
        rcjax.measures.flip_rate(model, scenes(50, seed=1), ["wash:0.3"])["flip_rate"]["wash:0.3"]
        for model in (host, repaired)
    )
    assert repaired.changes == ("none", "wash:0.3") and after < before / 2
    with pytest.raises(rcjax.RcjaxError, match="between 0 and 1"):
        rcjax.repair(host, scenes(200), "wash:3")


def test_a_new_importer_labels_photos(new_file, photos, tmp_path, monkeypatch, capsys):
    importer = new_file("An importer")["open_linear"]
    monkeypatch.setattr(table, "IMPORTERS", [*table.IMPORTERS, importer])
    for name, cause in {"other.npz": "state dict", "half.linear.npz": "two arrays"}.items():
        np.savez(tmp_path / name, kernel=np.eye(3))
        with pytest.raises(rcjax.RcjaxError, match=cause):
            rcjax.load(tmp_path / name)
    np.savez(tmp_path / "model.linear.npz", kernel=np.eye(3), classes=["red", "green", "blue"])
    assert main(["predict", str(tmp_path / "model.linear.npz"), str(photos)]) == 0
    rows = [row.split(",") for row in capsys.readouterr().out.splitlines()[1:]]
    assert [row[2] for row in rows] == ["blue"] * 12 + ["green"] * 12 + ["red"] * 12


def test_a_new_task_is_predicted_exported_and_audited(new_file, tmp_path, monkeypatch):
    monkeypatch.setitem(tasks.TASKS, "bearings", new_file("A task")["Bearings"]())
    pad = Sketchpad()  # Its bearing is a whole turn more for a picture that is upside down.
    top, bottom = pad(
        "Split", pad("ReduceMean", "x", [1, 3], keepdims=0), [12, 12], axis=1, outputs=2
    )
    sign = pad("Sign", pad("ReduceMean", pad("Sub", bottom, top), [1]))
    graph = pad.model(["n", 3, 24, 24], {"y": pad("Add", pad("Mul", sign, 180.0), 210.0)})
    onnx.save(graph, file := tmp_path / "model.onnx")
    rcjax.import_model(file, mine := tmp_path / "mine", mean=0, std=1, task="bearings")
    data = write_lit(tmp_path / "data", 2)
    assert rcjax.load(mine).predict(data).tolist() == [[30]] * 4
    rcjax.export(mine, served := tmp_path / "served.onnx")
    picture = rcjax.read_image(data / "down/000.png")
    assert session(served).run(["degrees"], {"image": picture[None]})[0].tolist() == [[30]]
    assert rcjax.audit(mine, data, quick=True)["models"][0]["agreement"]["rot180"] == 1


def test_a_new_loss_is_trained_on(new_file, photos, trained, tmp_path, monkeypatch):
    monkeypatch.setitem(pair_losses.PAIR_LOSSES, "absolute", new_file("A loss")["absolute"])
    flags = [*tiny_flags(photos), "--config.method.loss=absolute", f"--workdir={tmp_path}/run"]
    assert main(["train", "--config=rccnn", *flags]) == 0
    first, usual = read_metrics(tmp_path / "run")[0], read_metrics(trained)[0]
    assert first["classification"] < first["loss"] != usual["loss"]


def test_a_new_measure_is_in_the_report(new_file, tmp_path, monkeypatch):
    measure = new_file("A measure")["margin"]
    monkeypatch.setattr(scoring, "MEASURES", {measure: 1})
    picture = write_lit(tmp_path / "data", 1) / "up/000.png"
    rcjax.audit(brittle(), picture, out=tmp_path, quick=True, figures=True)
    (entry,) = json.loads((tmp_path / "report.json").read_text())["models"]
    pixels = rcjax.read_image(picture)
    assert entry["margin"] == pytest.approx(pixels[:12].mean() - pixels[12:].mean(), rel=1e-4)
