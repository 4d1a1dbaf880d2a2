"""Whatever ONNX Runtime runs is imported, whether or not JAX can run it."""

import csv

import jax
import numpy as np
import onnx
import pytest

import rcjax
from rcjax.cli import main
from rcjax.core import backends
from rcjax.hosts.importers.onnx import host as onnx_host
from tests.helpers import BUDGET, scenes, tiny_config, write_classes, write_pictures
from tests.onnx_forms import (
    FORMS,
    NAMES,
    PICTURES,
    TOLERANCES,
    bring,
    classifier,
    normalised,
    probabilities,
    quantised,
    served,
)
from tests.onnx_graphs import Sketchpad, assert_served_alike, run


@pytest.mark.parametrize(
    "form", [pytest.param(x, marks=[pytest.mark.every_jax] * (x == "QDQ")) for x in FORMS]
)
def test_each_form_answers_as_in_onnx_runtime_and_has_its_taps(form, tmp_path):
    model = bring(graph := FORMS[form](), tmp_path)
    wanted = probabilities(served(graph, PICTURES))
    np.testing.assert_allclose(model.predict(PICTURES), wanted, atol=TOLERANCES.get(form, 1e-5))
    assert model.task.name == "classes"
    assert model.classes == (tuple(NAMES) if form == "ZipMap" else tuple("01234"))
    sizes = [model.host.wiring.stages[tap.name].grid.height for tap in model.host.taps]
    assert sizes == [16, 8, 4]
    (kept,) = (tmp_path / "mine").glob("*/*.onnx")
    assert kept.read_bytes() == (tmp_path / "model.onnx").read_bytes()


def test_the_branch_that_is_taken_depends_on_each_picture(tmp_path):
    pictures = [*PICTURES[:2] // 9, *PICTURES[2:4] // 4 + 100]
    logits = [served(FORMS[x](), pictures)["logits"] for x in ("plain", "control flow")]
    assert len({np.allclose(a, -b) for a, b in zip(*logits, strict=True)}) == 2
    model = bring(FORMS["control flow"](), tmp_path)
    np.testing.assert_allclose(model.features(pictures, "logits"), logits[1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantised_tap_is_read_as_the_floats_that_it_stands_for(form, tmp_path):
    wanted = bring(classifier(), tmp_path).features(PICTURES, "stage2")
    found = bring(FORMS[form](), tmp_path).features(PICTURES, "stage2")
    assert 0 < abs(found - wanted).max() < 0.05 * wanted.max()


def test_an_accelerator_runs_it_in_jax_unless_only_onnx_runtime_can(tmp_path, monkeypatch):
    tuning = backends.tuning()._replace(prefers_onnx_runtime=False)
    monkeypatch.setattr(onnx_host, "tuning", lambda: tuning)
    for form, is_in_jax in {"several outputs": True, "ZipMap": True, "QDQ": False}.items():
        model = bring(graph := FORMS[form](), tmp_path)
        program = jax.make_jaxpr(model.apply)(model.variables, np.float32(PICTURES))
        assert ("onnx_stretch" not in str(program)) == is_in_jax
        wanted = probabilities(served(graph, PICTURES))
        np.testing.assert_allclose(model.predict(PICTURES), wanted, atol=TOLERANCES.get(form, 1e-5))


def detector(selects=False):
    def ends(pad, _, maps):
        boxes = pad(
            "Transpose", pad("Reshape", pad.conv(maps[2], 12, 4), [1, 4, 16]), perm=[0, 2, 1]
        )
        scores = pad("Sigmoid", pad("Reshape", pad.conv(maps[1], 8, 2, stride=2), [1, 2, 16]))
        if selects:
            return {"chosen": pad("NonMaxSuppression", boxes, scores, [9], [0.5], [0.6])}
        return {"boxes": boxes, "scores": scores}

    return classifier((1, 3, 16, 16), ends=ends)


@pytest.mark.parametrize("selects", [False, True])
def test_raw_outputs_are_joined_and_a_selection_gives_what_it_is_from(selects, tmp_path):
    with pytest.raises(rcjax.RcjaxError, match="--task raw"):
        bring(detector(selects), tmp_path)
    model = bring(detector(selects), tmp_path, task="raw")
    wanted = np.hstack([x.reshape(len(x), -1) for x in served(detector(), PICTURES).values()])
    np.testing.assert_allclose(model.predict(PICTURES), wanted, atol=1e-5)
    assert len(model.host.taps) == 2
    photos = write_pictures(tmp_path / "photos", PICTURES)
    assert main(["predict", str(tmp_path / "mine"), str(photos), f"--out={tmp_path}/a.csv"]) == 0
    header, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    first, second = model.classes
    assert header[:2] == ["path", f"{first}.0"] and header[-1].startswith(second)
    assert len(set(header)) == 97
    np.testing.assert_allclose(np.float32(np.array(rows)[:, 1:]), wanted, atol=1e-5)


def test_large_raw_outputs_are_compared_by_a_sample_of_every_channel(tmp_path):
    graph = classifier(ends=lambda pad, _, maps: {"y": pad.conv(maps[0], 6, 96)})
    model = bring(graph, tmp_path, task="raw")
    wanted = served(graph, PICTURES)["y"].reshape(6, -1)
    np.testing.assert_allclose(model.predict(PICTURES), wanted, atol=1e-5)
    (places,) = np.int32(model.task.logits(np.arange(96 * 256)[None]))
    assert len(places) <= 8192 and len({*(places % 96).tolist()}) == 96


@pytest.mark.slow
@pytest.mark.parametrize("form", ["QDQ", "raw"])
def test_what_only_onnx_runtime_runs_is_audited_and_repaired(form, tmp_path):
    graph = detector(selects=True) if form == "raw" else quantised(form, lambda _, x, __: {"y": x})
    task = "raw" if form == "raw" else "values"  # The likeliest class of random weights is fixed.
    host, photos = bring(graph, tmp_path, task=task), scenes(160)[:, :, :16]
    rcjax.repair(host, photos, "dark:0.3", budget=BUDGET, out=tmp_path / "fixed")
    (tmp_path / "model.onnx").unlink()
    fixed, dark = rcjax.load(tmp_path / "fixed"), np.uint8(0.3 * PICTURES)
    before, after = (abs(x.predict(dark) - host.predict(PICTURES)).mean() for x in (host, fixed))
    assert after < before / 3
    new = write_pictures(tmp_path / "new", scenes(24, seed=1))
    report = rcjax.audit([host, fixed], new, out=tmp_path / "report", against="dark", quick=True)
    assert len(report["models"]) == 2
    rcjax.export(fixed, tmp_path / "drop-in.onnx", drop_in=True)
    if form == "raw":
        assert_served_alike(fixed, [*PICTURES[:2], *dark[2:4]], tmp_path)


def test_only_fine_tuning_needs_jax(tmp_path):
    bring(FORMS["QOperator"](), tmp_path)
    photos = write_classes(tmp_path / "photos", {"red": 8, "blue": 8})
    config = tiny_config(photos, base={}, model__pretrained=str(tmp_path / "mine"))
    with pytest.raises(rcjax.RcjaxError, match=r"Fine-tuning needs JAX.*QLinearConv"):
        rcjax.train_and_evaluate(config, tmp_path / "run")


def test_a_file_that_onnx_runtime_refuses_gets_its_message_and_its_name(tmp_path):
    pad = Sketchpad()
    graph = pad.model([1, 3, 16, 16], {"y": pad("Deform", "x", domain="theirs")})
    with pytest.raises(Exception, match="Deform") as own:
        run(graph, normalised(PICTURES[:1]))
    with pytest.raises(rcjax.RcjaxError, match=r"model\.onnx") as error:
        bring(graph, tmp_path)
    assert " ".join(str(own.value).split())[:300] in str(error.value)


def test_a_failure_on_one_picture_stops_the_job_with_its_cause(tmp_path, caplog):
    def ends(pad, x, _):
        place = pad(
            "Mul", pad("Cast", pad("Less", pad("ReduceMax", "x", keepdims=0), -0.99), to=7), 9
        )
        return {"logits": pad("Add", x, pad("Gather", [0.0], place))}

    model = bring(classifier(ends=ends), tmp_path)
    with pytest.raises(rcjax.RcjaxError):
        model.predict(0 * PICTURES)
    assert "out of data bounds" in caplog.text


def test_an_edited_copy_of_the_file_is_refused_and_clutter_beside_it_is_not(tmp_path):
    fingerprint = bring(classifier(), tmp_path).fingerprint
    (kept,) = (tmp_path / "mine").glob("*/*.onnx")
    kept.with_name(".DS_Store").write_text("icons")
    assert rcjax.load(tmp_path / "mine").fingerprint == fingerprint
    onnx.save(FORMS["unsorted"](), kept)
    with pytest.raises(rcjax.RcjaxError, match="missing or damaged"):
        rcjax.load(tmp_path / "mine")
