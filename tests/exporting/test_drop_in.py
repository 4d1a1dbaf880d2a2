"""A drop-in file is served by the original's code, and answers as the repair does."""

import collections

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from scipy.special import softmax

import rcjax
from rcjax.cli import main
from rcjax.exporting import maps
from rcjax.exporting.splicing import Splicer
from rcjax.repairing.orienting.orienter import Averager
from tests.helpers import BUDGET, ROOT, scenes, sketch_model
from tests.onnx_forms import (
    FORMS,
    PICTURES,
    TOLERANCES,
    bring,
    classifier,
    normalised,
    of_brightness,
    probabilities,
    quantised,
    repaired,
    served,
)
from tests.onnx_graphs import run, save_transformer, session

DYNAMIC = {"Loop", "If", "NonZero", "ScatterND"}
MIXED = of_brightness(PICTURES, [0, 1, 0, 2, 1, 2])
IS_CLEAN = np.array([True, False, True, False, False, False])


def drop_in(model, folder, **options):
    rcjax.export(model, folder / "fixed.onnx", drop_in=True, **options)
    return onnx.load(folder / "fixed.onnx")


def operators(model):
    return collections.Counter(node.op_type for node in model.graph.node)


def signature(model):
    opened = session(model)
    about, values = opened.get_modelmeta(), [*opened.get_inputs(), *opened.get_outputs()]
    texts = about.producer_name, about.graph_name, about.description, about.version
    return [(x.name, x.type, x.shape) for x in values], about.custom_metadata_map, texts


def assert_takes_its_place(original, fixed, model, pictures, is_clean, tolerance):
    assert signature(fixed) == signature(original)
    before, after = served(original, pictures), served(fixed, pictures)
    for name in before:
        np.testing.assert_allclose(after[name][is_clean], before[name][is_clean], atol=1e-4)
    np.testing.assert_allclose(probabilities(after), model.predict(pictures), atol=tolerance)
    assert abs(probabilities(after) - probabilities(before))[~is_clean].max() > 1e-4
    weights = {tensor.name: tensor.raw_data for tensor in fixed.graph.initializer}
    assert all(weights[tensor.name] == tensor.raw_data for tensor in original.graph.initializer)


QUICK = {"plain", "QDQ", "free size"}


@pytest.mark.parametrize(
    "form", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in FORMS]
)
def test_each_form_comes_out_as_itself_with_a_static_repair(form, tmp_path):
    model = repaired(bring(original := FORMS[form](), tmp_path).host, stacks=2)
    fixed = drop_in(model, tmp_path)
    assert [x == "none" for x in model.detect(MIXED)] == IS_CLEAN.tolist()
    assert set(model.detect(MIXED)) == set(model.changes)
    tolerance = 2 * TOLERANCES.get(form, 1e-5)
    assert_takes_its_place(original, fixed, model, MIXED, IS_CLEAN, tolerance)
    assert not DYNAMIC & set(operators(fixed) - operators(original))
    if original.opset_import[0].version >= 12:
        assert fixed.opset_import == original.opset_import
        assert not operators(original) - operators(fixed)
    again = rcjax.load(tmp_path / "fixed.onnx")
    assert (again.classes, again.preprocessing) == (model.classes, model.preprocessing)
    np.testing.assert_allclose(again.predict(MIXED), model.predict(MIXED), atol=tolerance)


@pytest.mark.every_jax
@pytest.mark.parametrize(("stacks", "linear"), [(1, False), (2, False), (1, True), (2, True)])
def test_a_free_size_stays_free_and_each_picture_gets_its_own_lenses(stacks, linear, tmp_path):
    """The reference is the same repair, of the same file imported at the other size."""
    original = FORMS["free size"]()
    fixed = drop_in(
        repaired(bring(original, tmp_path).host, stacks=stacks, linear=linear), tmp_path
    )
    for size in [(21, 30), (13, 10)]:
        other = repaired(bring(original, tmp_path, size=size).host, stacks=stacks, linear=linear)
        pictures = np.tile(MIXED, (1, 2, 2, 1))[:, : size[0], : size[1]]
        (logits,) = run(fixed, normalised(pictures))
        np.testing.assert_allclose(logits, other.features(pictures, "logits"), 1e-4, 1e-4)


@pytest.mark.parametrize("linear", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_transformer_gets_its_lenses(linear, tmp_path):
    original = onnx.load(save_transformer(tmp_path / "t.onnx", "batch"))
    model = repaired(bring(original, tmp_path).host, stacks=2, linear=linear)
    (logits,) = run(drop_in(model, tmp_path), normalised(MIXED))
    np.testing.assert_allclose(softmax(logits, axis=1), model.predict(MIXED), atol=1e-5)


def test_int8_stays_fused_and_clean_photos_get_the_very_same_bytes(tmp_path):
    original = quantised("QDQ", activation_type=quantization.QuantType.QUInt8)
    fixed = drop_in(repaired(bring(original, tmp_path).host), tmp_path)

    def optimised(model):
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "o.onnx"), 4
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return operators(onnx.load(tmp_path / "o.onnx"))

    assert optimised(fixed)["QLinearConv"] == optimised(original)["QLinearConv"] == 9
    clean = of_brightness(PICTURES, [0] * 6)
    np.testing.assert_array_equal(served(fixed, clean)["scores"], served(original, clean)["scores"])


@pytest.mark.every_jax
def test_any_other_model_has_the_signature_of_pytorchs_export(tmp_path):
    model = repaired((host := sketch_model()).host)
    fixed = drop_in(model, tmp_path)
    values, *_ = signature(fixed)
    kind = "tensor(float)"
    assert values == [("input", kind, ["batch", 3, 16, 16]), ("logits", kind, ["batch", 6])]
    (logits,) = run(fixed, np.float32(MIXED / 64 - 2).transpose(0, 3, 1, 2))
    np.testing.assert_allclose(softmax(logits, axis=1), model.predict(MIXED), atol=1e-4)
    clean = host.features(MIXED[IS_CLEAN], "logits")
    np.testing.assert_allclose(logits[IS_CLEAN], clean, atol=1e-4)
    assert not DYNAMIC & set(operators(fixed))


@pytest.fixture(scope="module")
def orienter(tmp_path_factory):
    host = bring(classifier(), tmp_path_factory.mktemp("turns"))
    photos = np.uint8(0.4 * scenes(120)[:, :, :16])
    fitted = rcjax.repair(host, photos, "quarter-turns", effort="fast", budget=BUDGET)
    return fitted.variables["orienter"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "static"),
    [
        ("several outputs", False),
        ("several outputs", True),
        ("batch of 4", False),
        ("ZipMap", False),
        ("QOperator", False),
        ("control flow", False),
        ("opset 7", True),
    ],
)
def test_turns_take_a_loop_or_a_fixed_number_of_passes(form, static, orienter, tmp_path):
    model = repaired(bring(original := FORMS[form](), tmp_path).host, orienter)
    fixed = drop_in(model, tmp_path, static=static)
    upright = [*scenes(12, seed=2)[:, :, :16] * 0.4, *MIXED]  # The gate leaves dark ones alone.
    pictures = np.uint8([np.rot90(x, n % 2 * n // 2) for n, x in enumerate(upright)])
    is_clean = np.array(model.detect(pictures)) == "none"
    assert model.angles(pictures).any() and is_clean.any()
    assert_takes_its_place(
        original, fixed, model, pictures, is_clean, 2 * TOLERANCES.get(form, 1e-5)
    )
    assert bool(DYNAMIC & set(operators(fixed) - operators(original))) != (static or "4" in form)


@pytest.mark.slow
def test_an_average_over_turns_fits_a_fixed_batch_and_fixes_a_free_size(tmp_path, caplog):
    for form in ("batch of 1", "free size"):
        model = repaired(bring(FORMS[form](), tmp_path).host, Averager(4))
        found = probabilities(served(fixed := drop_in(model, tmp_path), MIXED))
        np.testing.assert_allclose(found, model.predict(MIXED), atol=1e-5)
        assert signature(fixed)[0][0][2][1:] == [3, 16, 16]
        assert ("only pictures of 16 px" in caplog.text) == (form == "free size")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["plain", "QDQ"])
def test_an_exported_repair_opens_as_a_model_and_can_be_repaired_again(form, tmp_path):
    model = repaired(bring(FORMS[form](), tmp_path).host)
    rcjax.export(model, tmp_path / "plain.onnx")
    wanted, again = model.predict(MIXED), rcjax.load(tmp_path / "plain.onnx")
    np.testing.assert_allclose(again.predict(MIXED), wanted, atol=2 * TOLERANCES.get(form, 1e-5))
    assert again.fingerprint == model.fingerprint
    first = drop_in(model, tmp_path)
    twice = repaired(rcjax.load(tmp_path / "fixed.onnx").host)
    rcjax.export(twice, tmp_path / "twice.onnx", drop_in=True)
    assert signature(tmp_path / "twice.onnx") == signature(first)


def test_a_file_with_one_free_side_opens_at_the_size_that_it_was_imported_at(tmp_path):
    drop_in(bring(FORMS["free width"](), tmp_path, size=(16, 40)), tmp_path)
    assert rcjax.load(tmp_path / "fixed.onnx").preprocessing.input_size == (16, 40)


def test_the_original_is_not_replaced_wherever_it_is_now(tmp_path):
    bring(classifier(), tmp_path)
    content = (moved := (tmp_path / "model.onnx").rename(tmp_path / "served.onnx")).read_bytes()
    with pytest.raises(rcjax.RcjaxError, match="overwrite the original"):
        rcjax.export(tmp_path / "mine", moved, drop_in=True)
    assert moved.read_bytes() == content


def test_a_file_that_differs_is_not_kept(tmp_path, monkeypatch):
    model = repaired(bring(classifier(), tmp_path).host)
    monkeypatch.setitem(maps.FUNCTIONS, "lens_pixels", lambda b, result, blocks, like: like)
    with pytest.raises(rcjax.RcjaxError, match="differ from those of `predict`"):
        drop_in(model, tmp_path)
    assert not (tmp_path / "fixed.onnx").exists()


def test_a_file_whose_other_output_differs_from_the_originals_is_not_kept(tmp_path, monkeypatch):
    model = repaired(bring(FORMS["several outputs"](), tmp_path).host)
    finish = Splicer.finish

    def swapped(self, outputs):
        names = finish(self, outputs)
        return [self.builder.add("Neg", self.builder.add("Identity", names[1])), *names[1:]]

    monkeypatch.setattr(Splicer, "finish", swapped)
    with pytest.raises(rcjax.RcjaxError, match="differ from those of the original"):
        drop_in(model, tmp_path)


def test_an_import_that_kept_no_file_says_what_to_do(tmp_path, capsys):
    old = str(ROOT / "tests/stored/import-graph-1")
    assert main(["export", old, "--drop-in", f"--out={tmp_path}/a.onnx"]) != 0
    assert "Run `rcjax import` again" in capsys.readouterr().err
