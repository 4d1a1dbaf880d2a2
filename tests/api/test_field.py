"""Repairs and audits from field photos."""

import functools
import json
import shlex
import shutil

import numpy as np
import pytest
from scipy import ndimage

import rcjax
from rcjax.api import auditing, repairing
from rcjax.auditing import shipping
from rcjax.cli.repair_table import format_repair
from tests.helpers import BUDGET, leaves, leaves_model, scenes, sketch_model, write_pictures
from tests.onnx_graphs import assert_served_alike

repair = functools.partial(rcjax.repair, budget=BUDGET)
CLEAN, OTHERS, NEW = leaves(160, 32), leaves(80, 32, seed=1), leaves(60, 32, seed=2)


def dusk(pictures):
    return np.uint8(np.rint(pictures * [0.24, 0.2, 0.16]))


def washed_out(pictures):
    """No camera does this: the left of each edge is smeared over its right, and green is faint."""
    pixels = ndimage.uniform_filter1d(np.float32(pictures), 2, axis=2)
    return np.uint8(np.rint(pixels * [0.5, 0.1, 0.5] + [10, 200, 10]))


def agreement(model, pictures, host):
    return np.mean(model.predict(pictures).argmax(axis=1) == host.predict(NEW).argmax(axis=1))


@pytest.fixture(scope="module")
def host():
    return leaves_model()


@pytest.fixture(scope="module")
def fixed(host, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixed")
    text = format_repair(repair(host, CLEAN, like=dusk(OTHERS), out=folder).report)
    return rcjax.load(folder, host=host), text


def test_a_field_is_diagnosed_and_repaired_and_clean_photos_are_left_alone(host, fixed):
    repaired, text = fixed
    (group,) = repaired.report["field"]["groups"]
    assert group["differences"] == ["darker", "warmer"] and group["repair"]
    assert "The 80 field photos are darker and warmer." in text and "Only labels" in text
    assert repaired.detect(dusk(NEW)) == [group["recipe"]] * len(NEW)
    assert agreement(host, dusk(NEW), host) < 0.6 and agreement(repaired, dusk(NEW), host) > 0.85
    np.testing.assert_allclose(repaired.predict(NEW), host.predict(NEW), atol=1e-5)


def test_what_no_recipe_explains_is_repaired_by_moments_and_exported(host, tmp_path):
    repair(host, CLEAN, like=washed_out(OTHERS), out=tmp_path / "fixed")
    repaired, pictures = rcjax.load(tmp_path / "fixed", host=host), washed_out(NEW)
    (group,) = repaired.report["field"]["groups"]
    assert (group["finding"], group["repair"]) == ("unexplained", "matched")
    assert repaired.detect([NEW[0], pictures[0]]) == ["none", "field"]
    assert agreement(repaired, pictures, host) > agreement(host, pictures, host) + 0.3
    assert_served_alike(repaired, [*NEW[:2], *pictures[:3]], tmp_path)
    report = rcjax.audit({"host": host, "fixed": repaired}, NEW, against="dark")
    assert "Give --like FIELD" in report["comparisons"][0]["shipping"]["headline"]


@pytest.mark.slow
def test_each_group_of_a_mixed_field_gets_its_own_lenses(host):
    field = [*OTHERS[:26], *dusk(OTHERS[26:53]), *washed_out(OTHERS[53:])]
    repaired = repair(host, CLEAN, like=field)
    assert [x["photos"] for x in repaired.report["field"]["groups"]] == [27, 27]
    assert len(set(repaired.detect([NEW[0], dusk(NEW)[0], washed_out(NEW)[0]]))) == 3
    for pictures in (dusk(NEW), washed_out(NEW)):
        assert agreement(repaired, pictures, host) > agreement(host, pictures, host) + 0.25
    assert agreement(repaired, NEW, host) == 1


@pytest.mark.slow
def test_turned_photos_in_the_field_are_turned_back():
    host, pictures = sketch_model(), scenes(240)[:, :, :16]
    field = [np.rot90(x, n % 4) for n, x in enumerate(pictures[160:])]
    repaired = repair(host, pictures[:160], like=field, effort="fast")
    assert 45 <= repaired.report["field"]["turned"] <= 65
    assert np.mean(repaired.angles(field) == 90 * (np.arange(80) % 4)) > 0.85
    assert "sideways or upside down" in format_repair(repaired.report)


@pytest.mark.parametrize("kind", ["the same", "one class", "other shapes"])
def test_other_subjects_are_nothing_to_repair(host, kind):
    many = leaves(200, 32, seed=3)
    answers = host.predict(many).argmax(axis=1)
    field = {
        "the same": OTHERS,
        "one class": many[answers == np.bincount(answers).argmax()],
        "other shapes": leaves(80, 32, seed=1, shape="rectangle"),
    }
    repaired = repair(host, CLEAN, like=field[kind])
    assert repaired.changes == ("none",) and "nothing to repair" in format_repair(repaired.report)
    np.testing.assert_allclose(repaired.predict(field[kind]), host.predict(field[kind]), atol=1e-6)


def test_a_fault_that_only_makes_the_host_less_sure_is_left_alone():
    """Its answer is the strongest channel, which dimming leaves as it is."""
    host = rcjax.from_function(lambda x: 100 * x.mean(axis=(1, 2)), size=32, classes=[*"rgb"])
    repaired = repair(host, CLEAN, like=np.uint8(np.rint(0.3 * OTHERS)))
    (group,) = repaired.report["field"]["groups"]
    assert (group["differences"], group["finding"]) == (["darker"], "harmless")
    assert repaired.changes == ("none",) and "costs the model little" in format_repair(
        repaired.report
    )


@pytest.mark.slow
def test_a_black_box_is_repaired_from_the_field_in_its_pixels(host):
    box = rcjax.from_function(lambda x: host.apply(host.variables, 255 * x).logits, size=32)
    repaired = repair(box, CLEAN, like=dusk(OTHERS))
    errors = [abs(x.embed(dusk(NEW)) - box.embed(NEW)).mean() for x in (box, repaired)]
    assert errors[1] < errors[0] / 4


@pytest.mark.slow
def test_one_repair_against_common_helps_with_faults_of_several_groups(host):
    repaired = repair(host, CLEAN, "common")
    assert repaired.changes == ("none", "common")
    noise = np.random.default_rng(0).normal(0, 40, NEW.shape)
    for pictures in (NEW // 4, np.uint8(np.clip(NEW + noise, 0, 255))):
        errors = [abs(x.embed(pictures) - host.embed(NEW)).mean() for x in (host, repaired)]
        assert errors[1] < errors[0] * 0.7
    assert agreement(repaired, NEW, host) >= 0.95


@pytest.mark.parametrize("command", [rcjax.repair, rcjax.audit])
@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("few", "Too few field photos: --like needs at least 20, and has 19"),
        ("repeats", "Too few field photos that differ and can be read.* has 1"),
        ("few/../clean", "are both"),
        ("copy", "50 of the 50 field photos are among the clean photos"),
    ],
)
def test_a_field_that_cannot_serve_is_refused_before_any_work(
    command, field, message, host, tmp_path, monkeypatch
):
    for module in (repairing, auditing):
        monkeypatch.setattr(module, "diagnose", None)
    write_pictures(tmp_path / "few", OTHERS[:19])
    write_pictures(tmp_path / "repeats", OTHERS[[0] * 30])
    shutil.copytree(clean := write_pictures(tmp_path / "clean", CLEAN[:50]), tmp_path / "copy")
    with pytest.raises(rcjax.RcjaxError, match=message):
        command(host, clean, like=tmp_path / field, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.fixture
def audit(host, fixed, monkeypatch):
    monkeypatch.setattr(shipping, "compare_times", lambda *_: None)
    return functools.partial(rcjax.audit, {"host": host, "fixed": fixed[0]}, NEW)


def test_labels_in_the_field_decide_whether_to_ship(host, audit, tmp_path):
    pictures = leaves(60, 32, seed=4)
    labels = host.predict(pictures).argmax(axis=1)
    for label in np.unique(labels):
        write_pictures(tmp_path / "<field>" / str(label), dusk(pictures[labels == label]))
    report = audit(like=tmp_path / "<field>", out=tmp_path / "out", fail_under=0.999)
    scores, verdict = report["field"]["models"], report["comparisons"][0]["shipping"]
    assert scores["host"]["top1"] == np.mean(host.predict(dusk(pictures)).argmax(1) == labels)
    assert verdict["worth_shipping"] is True and "It learned from" not in str(verdict["reasons"])
    assert verdict["gain"] == pytest.approx(scores["fixed"]["top1"] - scores["host"]["top1"])
    failed = [x["change"] for x in report["gate"]["below"]]
    assert ("the field photos" in failed) == (scores["fixed"]["top1"] < 1)

    page, (group,) = (tmp_path / "out/report.html").read_text(), report["field"]["groups"]
    assert f"--against {group['recipe']}" in page and "<field>" not in page
    assert page.count('alt="Clean photos, with the recipe"') == 6
    assert json.loads((tmp_path / "out/report.json").read_text())["field"] == report["field"]


def test_without_labels_there_is_no_verdict_unless_the_repair_does_nothing(audit):
    report = audit(like=dusk(OTHERS))
    verdict = report["comparisons"][0]["shipping"]
    assert verdict["worth_shipping"] is None and "Without labels" in verdict["headline"]
    assert "It learned from some or all" in " ".join(verdict["reasons"])
    assert report["field"]["models"]["fixed"]["repaired"] == 1
    assert "repair it" not in str(report["models"][0]["advice"]).lower()  # That has been done.
    assert report["models"][0]["verdicts"] == {report["field"]["groups"][0]["recipe"]: "hurts"}


def test_subfolders_that_are_no_classes_are_named_and_ignored(host, tmp_path, caplog):
    for name, pictures in {"north": OTHERS[:15], "south": OTHERS[15:30]}.items():
        write_pictures(tmp_path / name, pictures)
    assert not rcjax.audit(host, NEW, like=tmp_path)["field"]["labelled"]
    assert "without their labels" in caplog.text and "north" in caplog.text


def test_a_clean_field_gives_a_page_that_says_so(audit, tmp_path):
    report = audit(like=CLEAN[100:], out=tmp_path)
    assert report["comparisons"][0]["shipping"]["worth_shipping"] is False
    assert report["models"][0]["advice"]["command"] is None
    assert "show nothing to repair" in (tmp_path / "report.html").read_text()


def test_the_audit_advises_a_command_with_the_field_quoted(trained, photos, tmp_path):
    clean = write_pictures(tmp_path / "clean", scenes(60))
    field = write_pictures(tmp_path / "my field; ls", scenes(40, seed=1) // 8)
    advice = rcjax.audit(trained, clean, like=field)["models"][0]["advice"]
    words = shlex.split(advice["command"])
    assert words[1] == "repair" and words[3:6] == [str(clean), "--like", str(field)]
