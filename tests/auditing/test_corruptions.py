import csv
import sys
import types

import numpy as np
import pytest

import rcjax
from rcjax.auditing.text import format_scores
from rcjax.changes.imagenet_c import CORRUPTIONS, GRIDS
from tests.helpers import leaves, leaves_model, write_pictures

PHOTOS = leaves(24, 32)


@pytest.fixture
def only_fog(monkeypatch):
    """Stands in for the package. Its fog darkens by the severity, and the rest do nothing."""

    def corrupt(photo, severity, kind, **_):
        return photo // (1 + severity) if kind == "fog" else photo

    monkeypatch.setitem(sys.modules, "imagecorruptions", types.SimpleNamespace(corrupt=corrupt))


@pytest.mark.usefixtures("only_fog")
def test_the_grid_its_mean_and_the_csv_have_each_cells_error(tmp_path):
    models = {"=first": leaves_model(), "second": leaves_model(1)}
    report = rcjax.audit(models, PHOTOS, against="imagenet-c", out=tmp_path)
    rows, means = list(csv.DictReader((tmp_path / "imagenet-c.csv").open())), []
    assert len(rows) == 2 * 75
    for (name, model), cell in zip(models.items(), ["'=first", "second"], strict=True):
        clean, *fogged = (model.predict(PHOTOS // n).argmax(axis=1) for n in range(1, 7))
        errors = np.mean(fogged != clean, axis=1)
        found = [float(x["error"]) for x in rows if (x["model"], x["corruption"]) == (cell, "fog")]
        np.testing.assert_allclose(found, errors, atol=1e-4)
        assert report["imagenet_c"]["models"][name]["mce"] == pytest.approx(errors.sum() / 75)
        means.append(errors.mean())
    relative = report["imagenet_c"]["models"]["second"]["relative_mce"]
    assert relative == pytest.approx(means[1] / means[0])
    for text in (format_scores(report), (tmp_path / "report.html").read_text()):
        assert "not its published files" in text and "severity 5" in text


def test_a_repair_against_common_is_advised_and_none_against_the_test(
    tmp_path, trained, monkeypatch
):
    negative = types.SimpleNamespace(corrupt=lambda photo, *_, **__: 255 - photo)
    monkeypatch.setitem(sys.modules, "imagecorruptions", negative)
    photos = write_pictures(
        tmp_path / "photos",
        np.random.default_rng(0)
        .integers(0, 256, (50, 1, 1, 3), np.uint8)
        .repeat(8, 1)
        .repeat(8, 2),
    )
    report = rcjax.audit(trained, photos, against="imagenet-c:2")
    assert "--against common --out" in report["models"][0]["advice"]["command"]
    with pytest.raises(rcjax.RcjaxError, match="Nothing may learn from it"):
        rcjax.repair(trained, photos, "imagenet-c:2")


def test_a_missing_extra_is_named_before_any_model_is_opened(monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecorruptions", None)
    with pytest.raises(rcjax.RcjaxError, match=r"pip install \".\[imagenet-c\]"):
        rcjax.audit("no-such-model", PHOTOS, against="imagenet-c")


@pytest.mark.imagenet_c
def test_the_real_corruptions_repeat_and_leave_the_users_generator_alone():
    import imagecorruptions

    assert list(CORRUPTIONS) == imagecorruptions.get_corruption_names()
    photo, state = leaves(1, 64)[0, :48], np.random.get_state()[1].copy()  # noqa: NPY002
    for change in GRIDS["imagenet-c:3"].choices:
        first, again = (change.on_photo(photo, np.random.default_rng(0), 48) for _ in range(2))
        assert first.shape == photo.shape and (first == again).all() and (first != photo).any()
        if change.kind in ("contrast", "defocus_blur"):
            assert (first == imagecorruptions.corrupt(photo, 3, change.kind)).all()
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    report = rcjax.audit(leaves_model(), PHOTOS, against="imagenet-c:5")
    assert 0 < next(iter(report["imagenet_c"]["models"].values()))["mce"] < 1
