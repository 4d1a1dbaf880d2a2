"""`import --photos` finds how a model's pixels are scaled, or says that it can't."""

import numpy as np
import onnx
import pytest

import rcjax
from rcjax.hosts.importers.conventions import CONVENTIONS
from tests.helpers import write_pictures
from tests.onnx_graphs import Sketchpad

RNG = np.random.default_rng(0)
COLOURS = RNG.integers(40, 215, (8, 3))
NAMES = list("abcdefgh")


@pytest.fixture(scope="module")
def coloured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coloured")
    for name, colour in zip(NAMES, COLOURS, strict=True):
        shades = colour + RNG.integers(-12, 12, (10, 1, 1, 3))
        write_pictures(folder / name, np.uint8(np.broadcast_to(shades, (10, 4, 4, 3))))
    return folder


def save_nearest_colour(path, convention, *, by_angle=False):
    """A model that knows each class's colour on one scale. `by_angle`, it ignores the contrast."""
    colours = COLOURS[:, ::-1] if convention.bgr else COLOURS
    known = (colours / 255 - convention.mean) / convention.std
    pad = Sketchpad()
    mean = pad("Flatten", pad("GlobalAveragePool", "x"))
    if by_angle:
        logits = pad("Gemm", mean, known.T / np.linalg.norm(known, axis=1))
    else:
        logits = pad("Gemm", mean, known.T, -np.square(known).sum(axis=1) / 2)
    onnx.save(pad.model(["n", 3, 4, 4], {"logits": logits}), path)
    return path


@pytest.mark.parametrize("truth", [*CONVENTIONS[3], CONVENTIONS[3][2]._replace(bgr=True)])
def test_each_convention_is_found(truth, coloured, tmp_path):
    file = save_nearest_colour(tmp_path / "model.onnx", truth)
    summary = rcjax.import_model(file, tmp_path / "mine", classes=NAMES, photos=coloured).report
    fit = rcjax.load(tmp_path / "mine").preprocessing
    np.testing.assert_allclose(np.divide(fit.mean, 255), np.broadcast_to(truth.mean, 3))
    np.testing.assert_allclose(np.divide(fit.std, 255), np.broadcast_to(truth.std, 3))
    assert fit.bgr == truth.bgr and "from the photos" in summary["summary"]


@pytest.mark.parametrize(
    ("by_angle", "options", "message"),
    [
        (True, {"classes": NAMES}, "No scale is clearly the best"),
        (False, {"classes": NAMES[3:] + NAMES[:3]}, "beat chance"),
        (False, {}, "have no names"),
        (False, {"classes": NAMES, "task": "values"}, "scores a model's classes"),
        (False, {"classes": NAMES, "mean": 0}, "not both"),
    ],
)
def test_nothing_is_imported_without_a_clear_winner(by_angle, options, message, coloured, tmp_path):
    file = save_nearest_colour(tmp_path / "model.onnx", CONVENTIONS[3][1], by_angle=by_angle)
    with pytest.raises(rcjax.RcjaxError, match=message):
        rcjax.import_model(file, tmp_path / "mine", photos=coloured, **options)
    assert not (tmp_path / "mine").exists()
