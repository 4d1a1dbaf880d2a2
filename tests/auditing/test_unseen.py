"""A real repair is audited only on photos and pairs that it has not learned from."""

import json
import shlex
import shutil

import numpy as np
import pytest

import rcjax
from rcjax.api import repairing
from rcjax.cli import main
from rcjax.evaluation.digests import digest_of
from rcjax.repairing.repair import Repair
from tests.helpers import BUDGET, scenes, sketch_model, write_pictures

HOST, OLD, NEW = sketch_model(), scenes(120), scenes(50, seed=1)


def faded(pictures):
    return pictures[..., ::-1] // 2


def write_pairs(root, pictures, split=""):
    write_pictures(root / "before" / split, pictures)
    write_pictures(root / "after" / split, faded(pictures))
    return root / "before", root / "after"


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"), OLD)


@pytest.fixture(scope="module")
def fixed(pairs):
    rcjax.repair(HOST, pairs=pairs, out=pairs[0].parent / "fixed", budget=BUDGET)
    return rcjax.load(pairs[0].parent / "fixed", host=HOST)


def audit(fixed, data=NEW, against="paired", **options):
    return rcjax.audit({"old": HOST, "new": fixed}, data, against=against, **options)


def agreement(model, pictures, changed):
    return np.mean(model.predict(pictures).argmax(axis=1) == model.predict(changed).argmax(axis=1))


def test_a_digest_is_as_it_was_released_and_grey_is_its_colour_copy():
    grey = np.arange(6, dtype=np.uint8).reshape(2, 3, 1)
    assert digest_of(grey) == digest_of(grey.repeat(3, axis=-1)) == "764de477a5a77edc"
    assert digest_of(grey) != digest_of(grey.reshape(3, 2, 1))


@pytest.mark.parametrize("kind", ["folders", "table", "npz", "pairs"])
def test_a_repair_is_given_only_the_training_split(kind, tmp_path, monkeypatch):
    given = []

    def fit(host, photos, *_):
        given.extend(photos._photo(index).tobytes() for index in range(len(photos)))
        return Repair(host), {"changes": {}}

    monkeypatch.setattr(repairing, "fit_repair", fit)
    write_pairs(tmp_path, OLD, "train")
    pairs = write_pairs(tmp_path, NEW, "test")
    np.savez(tmp_path / "all.npz", x_train=OLD, x_test=NEW)
    rows = (f"{x.relative_to(tmp_path)},{x.parent.name}" for x in pairs[0].glob("*/*"))
    (tmp_path / "all.csv").write_text("\n".join(["file,split", *rows]))
    photos = {"folders": pairs[0], "table": tmp_path / "all.csv", "npz": tmp_path / "all.npz"}
    rcjax.repair(HOST, photos.get(kind), "dark", pairs=pairs if kind == "pairs" else None)
    assert sorted(given) == sorted(picture.tobytes() for picture in OLD)


def test_copies_and_arrays_of_its_photos_are_left_out_for_every_model(fixed, pairs, tmp_path):
    mixed = [*OLD[::-4], *faded(OLD[:5]), *NEW]
    for data in (mixed, write_pictures(tmp_path / "renamed", mixed)):
        report = audit(fixed, data, "rot90")
        assert report["left_out"] == 35 and "the 35 photos" in " ".join(report["summary"])
        assert [model["images"]["rot90"] for model in report["models"]] == [50, 50]
        expected = agreement(HOST, NEW, np.rot90(NEW, axes=(1, 2)))
        assert report["models"][0]["agreement"]["rot90"] == expected
    assert ".png" not in (pairs[0].parent / "fixed/repair.json").read_text()


def test_too_few_unseen_photos_are_refused(fixed):
    with pytest.raises(rcjax.RcjaxError, match="learned from 120 of the 125 photos"):
        audit(fixed, [*OLD, *NEW[:5]], "rot90")


def test_given_pairs_are_scored_as_predict_would_and_earn_the_verdict(fixed, tmp_path):
    given = write_pairs(tmp_path, np.concatenate([OLD[:7], NEW]))
    report = audit(fixed, against="rot90+paired", pairs=given, out=tmp_path / "report")
    for model, entry in zip((HOST, fixed), report["models"], strict=True):
        assert entry["agreement"]["paired"] == agreement(model, NEW, faded(NEW))
        turned = np.rot90(faded(NEW), axes=(1, 2))
        assert entry["agreement"]["rot90+paired"] == agreement(model, NEW, turned)
    shipping = report["comparisons"][0]["shipping"]
    assert shipping["worth_shipping"] and list(shipping["gains"]) == ["paired"]
    assert "not on the 7" in (tmp_path / "report/report.html").read_text()


@pytest.mark.parametrize("labelled_pairs", [True, False])
def test_pairs_are_scored_against_labels_only_if_they_have_them(labelled_pairs, tmp_path):
    host = rcjax.from_function(HOST.predict, size=16, classes=list("abcdef"))
    answers = host.predict(NEW).argmax(axis=1)
    for index, name in enumerate(host.classes):
        write_pictures(tmp_path / "data" / name, NEW[answers == index])
        pairs = write_pairs(
            tmp_path, NEW[answers == (index + 1) % 6], name if labelled_pairs else f"camera-{name}"
        )
    report = rcjax.audit(host, tmp_path / "data", against="dark", pairs=pairs, out=tmp_path / "r")
    (entry,), changed = report["models"], host.predict(faded(NEW)).argmax(axis=1)
    score, truth = ("top1", (answers - 1) % 6) if labelled_pairs else ("agreement", answers)
    assert entry["top1"]["none"] == 1 and entry[score]["paired"] == np.mean(changed == truth)
    assert ("pairs have no labels" in " ".join(report["summary"])) != labelled_pairs


def test_its_held_out_pairs_serve_while_they_are_unchanged(fixed, pairs, tmp_path):
    report = audit(fixed, NEW[:2], against=None)
    held_out = OLD[fixed.report["pairs"]["held_out"]]
    assert report["models"][0]["agreement"]["paired"] == agreement(HOST, held_out, faded(held_out))
    assert report["comparisons"][0]["shipping"]["worth_shipping"]
    assert "30 pairs that the repair held out" in " ".join(report["summary"])

    moved = [shutil.copytree(folder, tmp_path / folder.name) for folder in pairs]
    assert audit(fixed, NEW[:2], pairs=moved)["models"][1]["images"]["paired"] == 30
    edited = pairs[1] / f"{fixed.report['pairs']['held_out'][0]:03}.png"
    shutil.copy(pairs[0] / "000.png", edited)
    try:
        shipping = audit(fixed, NEW[:2], against=None)["comparisons"][0]["shipping"]
        with pytest.raises(rcjax.RcjaxError, match="Give --pairs"):
            audit(fixed)
    finally:
        shutil.copy(moved[1] / edited.name, edited)
    assert shipping["worth_shipping"] is None and "--pairs BEFORE AFTER" in shipping["headline"]


def test_the_command_takes_pairs_and_advises_a_repair_from_them(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pairs(tmp_path, NEW)
    options = ["--data=before", "--against=paired", "--pairs", "before", "after", "--out=report"]
    assert main(["audit", str(trained), *options]) == 0
    (entry,) = json.loads((tmp_path / "report/report.json").read_text())["models"]
    words = shlex.split(entry["advice"]["command"])
    assert words[:6] == ["rcjax", "repair", str(trained), "--pairs", "before", "after"]
