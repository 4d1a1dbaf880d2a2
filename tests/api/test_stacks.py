"""Repairs by stacks of lenses: ranges, sums, and hosts of each kind."""

import functools
import logging

import jax
import numpy as np
import pytest
from PIL import Image

import rcjax
from rcjax.cli.repair_table import format_repair
from rcjax.repairing.restoring import stack_fitting
from tests.helpers import BUDGET, Sketch, scenes, sketch_model, write_pictures
from tests.onnx_graphs import assert_served_alike, save_transformer

repair = functools.partial(rcjax.repair, budget=BUDGET)
PHOTOS, NEW = scenes(160)[:, :, :16], scenes(40, seed=1)[:, :, :16]


@pytest.fixture(scope="module")
def host():
    return sketch_model()


def error(model, pictures, host):
    return abs(model.embed(pictures) - host.embed(NEW)).mean()


def dark(fraction):
    return np.uint8(np.rint(NEW * fraction))


@pytest.fixture(scope="module")
def ranged(host, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranged")
    against = "dark:0.2-0.6+quarter-turns:90"
    fitted = repair(host, PHOTOS, against, effort="fast", out=folder)
    return rcjax.load(folder, host=host), format_repair(fitted.report)


@pytest.mark.slow
def test_one_repair_covers_a_range_and_the_same_with_a_turn(host, ranged, tmp_path):
    repaired, table = ranged
    assert repaired.changes == ("none", "rot90", "dark:0.2-0.6", "rot90+dark:0.2-0.6")
    assert "for each of 3 bands" in table and "both, as above" in table
    for fraction in (0.2, 0.33, 0.45, 0.6):
        for quarters, name in enumerate(repaired.changes[2:]):
            pictures = np.rot90(dark(fraction), quarters, axes=(1, 2))
            assert error(repaired, pictures, host) < error(host, pictures, host) / 3
            assert repaired.detect(pictures).count(name) >= 34
    assert repaired.angles(pictures).tolist().count(90) >= 36

    clean = np.array(repaired.detect(NEW)) == "none"
    assert clean.mean() >= 0.9
    np.testing.assert_allclose(repaired.embed(NEW)[clean], host.embed(NEW)[clean], atol=1e-5)
    mixed = [*NEW[:2], *dark(0.2)[2:4], *pictures[4:7], *dark(0.35)[7:9]]
    alone = [repaired.embed(picture)[0] for picture in mixed]
    np.testing.assert_allclose(repaired.embed(mixed), alone, atol=1e-5)
    assert_served_alike(repaired, mixed, tmp_path)
    flips = [rcjax.measures.flip_rate(x, NEW, [name])["flip_rate"][name] for x in (host, repaired)]
    assert flips[1] < flips[0] / 2


def test_a_black_box_gets_the_lens_on_the_pixels(host, tmp_path):
    """Its scores are as flat as similarities are, which must not pass for being unmoved."""
    box = rcjax.from_function(lambda x: host.apply(host.variables, 255 * x).logits / 100, size=16)
    repair(box, PHOTOS, "dark", out=tmp_path)
    repaired = rcjax.load(tmp_path, host=box)
    assert repaired.report["changes"]["dark"]["stacks"] == [[]]
    assert repaired.detect([NEW[0], dark(0.25)[0]]) == ["none", "dark"]
    assert error(repaired, dark(0.25), box) < error(box, dark(0.25), box) / 5


@pytest.mark.slow
def test_a_transformer_gets_lenses_on_its_tokens(tmp_path, monkeypatch):
    """Its random head hardly reacts to anything, so every lens is kept by force."""
    monkeypatch.setattr(stack_fitting, "_WORTH_FITTING", 0)
    monkeypatch.setattr(stack_fitting, "_WORTHWHILE", np.inf)
    scale = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    host = rcjax.import_model(save_transformer(tmp_path / "model.onnx"), tmp_path / "mine", **scale)
    repair(tmp_path / "mine", PHOTOS, "dark", out=tmp_path / "fixed")
    repaired = rcjax.load(tmp_path / "fixed")
    assert repaired.report["changes"]["dark"]["stacks"] != [[]]
    assert error(repaired, dark(0.25), host) < error(host, dark(0.25), host) / 2
    assert_served_alike(repaired, [*NEW[:3], *dark(0.25)[3:8]], tmp_path)


@pytest.mark.slow
def test_pairs_are_joined_to_a_turn_and_a_mirroring_is_undone(host, tmp_path):
    pairs = [write_pictures(tmp_path / n, x) for n, x in {"a": PHOTOS, "b": PHOTOS // 3}.items()]
    against = ["quarter-turns:90+paired", np.flipud]
    repaired = repair(host, against=against, pairs=pairs, effort="fast")
    assert repaired.changes == ("none", "rot90", "flipud", "paired", "rot90+paired")
    both = np.rot90(NEW // 3, axes=(1, 2))
    assert repaired.detect(both).count("rot90+paired") >= 34
    assert error(repaired, both, host) < error(host, both, host) / 3
    assert error(repaired, NEW[:, ::-1], host) < error(host, NEW[:, ::-1], host) / 3


@pytest.mark.slow
def test_a_picture_with_only_a_part_of_a_sum_is_left_alone(host):
    repaired = repair(host, PHOTOS, "dark+noise:30")
    noise = np.random.default_rng(0).normal(0, 30, NEW.shape)
    both, noisy = (np.uint8(np.clip(x + noise, 0, 255)) for x in (dark(0.25), NEW))
    assert repaired.detect(both).count("dark+noise:30") >= 38
    assert repaired.detect([*noisy, *dark(0.25)]).count("none") >= 76


def test_a_change_that_shrinking_hides_is_named_with_one_that_it_does_not(host, caplog):
    large = [np.asarray(Image.fromarray(x).resize((320, 320), Image.BICUBIC)) for x in PHOTOS[:48]]
    with caplog.at_level(logging.WARNING):
        repaired = repair(host, large, "blur")
    assert "blur barely moves" in caplog.text and "Try blur@input" in caplog.text
    assert "Try blur@input" in repaired.report["changes"]["blur"]["warning"]
    assert "Try blur@input" not in format_repair(repaired.report)  # Once is enough.
    assert repaired.changes == ("none",)
    flips = rcjax.measures.flip_rate(host, large, ["blur", "blur@input"])["flip_rate"]
    assert flips["blur"] < 0.1 < flips["blur@input"]


@pytest.mark.parametrize(
    ("against", "message"),
    [
        ("quarter-turns+paired", "needs two folders"),
        (["blur+paired"], "only to a turn"),
    ],
)
def test_a_sum_with_pairs_that_cannot_be_fitted_is_explained(host, against, message):
    with pytest.raises(rcjax.RcjaxError, match=message):
        repair(host, PHOTOS, against)


@pytest.mark.slow
def test_a_host_whose_input_is_not_square_is_repaired_and_exported(tmp_path):
    photos, new = scenes(160)[:, 2:14], scenes(40, seed=1)[:, 2:14]
    variables = Sketch().init(jax.random.key(0), np.zeros((1, 12, 20, 3)))
    layers, scale = ["block0", "block1"], {"mean": 0.5, "std": 0.25}
    host = rcjax.from_flax(Sketch(), variables, layers=layers, size=(12, 20), **scale)
    repaired = repair(host, photos, "quarter-turns,dark", effort="fast")
    changed = {"dark": new // 4, "rot180": new[:, ::-1, ::-1], "rot90": np.rot90(new, axes=(1, 2))}
    for name, pictures in changed.items():
        before, after = (abs(x.embed(pictures) - host.embed(new)).mean() for x in (host, repaired))
        assert repaired.detect(pictures).count(name) >= 30
        assert after < before / 2 or name == "rot90"  # Its crop has lost most of the picture.
    assert_served_alike(repaired, [new[0], *(x[1] for x in changed.values())], tmp_path)
