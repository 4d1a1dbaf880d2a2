import dataclasses
import functools
import json

import jax.numpy as jnp
import pytest

import rcjax
from rcjax.cli import main
from rcjax.evaluation.timing import Times
from rcjax.hosts.fingerprints import Identity
from tests.known_models import brittle, invariant, repaired, write_lit

HOST = dataclasses.replace(brittle(), identity=Identity(("same",), ""))


@functools.cache
def spoiled_below(level):
    """Invariant, but wrong on the red pictures whose red is under `level` times their green."""

    def apply(variables, pixels):
        output = invariant().apply(variables, pixels)
        ratio = output.embedding[:, :1] / output.embedding[:, 1:2]
        wrong = (ratio > 1) & (ratio < level)
        return output._replace(logits=jnp.where(wrong, -output.logits, output.logits))

    return dataclasses.replace(invariant(), apply=apply)


@pytest.fixture(scope="module")
def lit(tmp_path_factory):
    return write_lit(tmp_path_factory.mktemp("lit"))


def shipping(repair, lit, against="rot180,blur", **options):
    models = {"old": HOST, "new": repaired(repair, "rot180")}
    return rcjax.audit(models, lit, against=against, **options)["comparisons"][0]["shipping"]


@pytest.mark.parametrize("labels", [True, False])
def test_the_gain_the_clean_loss_and_its_classes_are_those_of_predict(lit, labels):
    model = spoiled_below(2)
    lost = int(model.predict(lit / "up").argmax(axis=1).sum())
    found = shipping(model, lit, labels=labels)
    assert 0 < lost < 15 and found["clean"]["difference"] == -lost / 100
    assert found["classes"] == [{"class": "up", "images": 50, "host": 50, "repair": 50 - lost}]
    assert list(found["gains"]) == ["rot180"]
    assert found["gain"] == pytest.approx(1 - lost / 100)
    assert found["break_even"] == pytest.approx(lost / (100 * found["gain"] + lost))
    assert found["worth_shipping"] and f"up ({lost} of 50 lost)" in " ".join(found["reasons"])
    assert found["milliseconds"]["clean"] == {"host": 2, "repair": 2.5}
    assert "1.2 times as long on a changed photo (2.5 ms against 2.0)" in found["reasons"][-1]


def test_a_repair_that_gains_nothing_or_spoils_clean_photos_is_not_worth_shipping(lit):
    useless, harmful = shipping(brittle(), lit), shipping(spoiled_below(1000), lit)
    assert not useless["worth_shipping"] and "no more over old than chance" in useless["headline"]
    assert not harmful["worth_shipping"] and "unless more than 50%" in harmful["headline"]
    assert list(harmful["losses"]) == ["blur"]


def test_only_a_hosts_own_repair_is_weighed(lit):
    other = dataclasses.replace(HOST, identity=Identity(("other",), ""))
    report = rcjax.audit([other, HOST, HOST, repaired(invariant(), "rot180")], lit, against="dark")
    weighed = [(x["first"], x["second"]) for x in report["comparisons"] if "shipping" in x]
    assert weighed == [("model (2)", "model (4)"), ("model (3)", "model (4)")]


def test_the_gate_spares_a_host_that_is_there_for_comparison(lit):
    alone = rcjax.audit(HOST, lit, against="rot180,dark:0.5-0.9", fail_under=1)["gate"]
    assert alone["below"] == [{"model": "model", "change": "rot180", "score": 0}]
    models = [HOST, repaired(invariant(), "rot180")]
    assert rcjax.audit(models, lit, against="rot180", fail_under=1)["gate"]["passed"]
    with pytest.raises(rcjax.RcjaxError, match="from 0 to 1"):
        rcjax.audit(HOST, lit, fail_under=70)


def test_without_labels_a_repair_is_held_to_its_hosts_answers(lit):
    models = {"old": HOST, "new": repaired(spoiled_below(1000), "rot180")}
    report = rcjax.audit(models, lit, against="rot180", labels=False, fail_under=0.95)
    host, repair = report["models"]
    assert repair["agreement"] == {"none": 0.5, "rot180": 0.5} and not report["gate"]["passed"]
    assert "loses most on clean images" in " ".join(report["summary"])
    assert host["advice"]["hurts"] == ["rot180"] and not host["advice"]["steps"]  # It was tried.


@pytest.mark.parametrize(("least", "status"), [("80", 0), ("0.8", 0), ("80.1%", 3), ("0.81", 3)])
def test_the_gate_sets_the_exit_status_and_still_writes_the_report(
    least, status, tmp_path, monkeypatch, capsys
):
    data = write_lit(tmp_path / "data", 5)
    for name in ("000.png", "001.png"):
        (data / "up" / name).rename(data / "down" / f"up-{name}")
    monkeypatch.setattr("rcjax.api.models.load", lambda *_, **__: invariant())
    options = [f"--data={data}", f"--out={tmp_path}", "--against=rot90", f"--fail-under={least}"]
    assert main(["audit", "mine", *options]) == status
    assert json.loads((tmp_path / "report.json").read_text())["gate"]["passed"] == (not status)
    for text in capsys.readouterr().out, (tmp_path / "report.html").read_text():
        assert ("mine scores 80.0% under rot90" in text) == bool(status)


@pytest.mark.parametrize("least", ["1", "101", "-3", "nan", "most"])
def test_an_unclear_threshold_is_refused(least, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["audit", "mine", "--data=photos", "--out=report", f"--fail-under={least}"])
    assert "--fail-under" in capsys.readouterr().err.splitlines()[-1]


def flipped(picture):
    return picture[::-1]


def verdict(repair, lit, **options):
    found = rcjax.audit([HOST, repair], lit, **options)["comparisons"][0]["shipping"]
    return found["worth_shipping"], found["headline"]


def test_a_change_that_was_not_tried_gets_no_verdict(lit):
    worth, headline = verdict(repaired(invariant(), "blur:2", "paired"), lit, against="rot180")
    assert worth is None and "Give --against blur:2 and --pairs BEFORE AFTER" in headline

    own = repaired(invariant(), "rot180", "blur")
    own = dataclasses.replace(own, report=own.report | {"own_changes": ["blur"]})
    worth, headline = verdict(own, lit, quick=True)
    assert worth is None and "your function for blur" in headline
    assert verdict(own, lit, against={"blur": flipped})[0]


def test_the_users_choice_of_changes_can_commend_a_repair_but_not_condemn_it(lit):
    model = repaired(invariant(), "rot180", "dark")
    worth, headline = verdict(model, lit, against="rot180")
    assert worth and "nothing of dark" in headline
    assert verdict(model, lit, against="dark")[0] is None
    assert (
        verdict(repaired(brittle(), "rot180", "dark", "rot180+dark"), lit, against="rot180+dark")[0]
        is False
    )


def test_a_few_photos_cannot_condemn_a_repair(tmp_path):
    found = shipping(invariant(), write_lit(tmp_path, 2))
    assert found["gain"] == 1 and found["worth_shipping"] is None


def test_a_repair_with_no_record_of_its_photos_gets_only_a_conditional_verdict(lit):
    old = dataclasses.replace(repaired(invariant(), "rot180"), report={})
    worth, headline = verdict(old, lit, against="rot180")
    assert worth is None and "If none of them is in this audit, then" in headline


def test_a_time_that_cannot_be_told_is_left_out(lit, monkeypatch):
    monkeypatch.setattr("rcjax.auditing.shipping.compare_times", lambda *_: None)
    found = shipping(invariant(), lit)
    assert found["milliseconds"] == {} and "times as long" not in " ".join(found["reasons"])


def test_a_slow_repair_is_worth_shipping_only_if_its_time_can_be_afforded(lit, monkeypatch):
    monkeypatch.setattr("rcjax.auditing.shipping.compare_times", lambda *_: Times(0.001, 0.005))
    assert shipping(invariant(), lit)["headline"].endswith("if you can afford 5.0 times the time.")


def test_advice_calls_a_repairs_host_by_the_name_that_it_is_audited_under(lit, monkeypatch):
    models = {"original": HOST, "fixed": repaired(brittle(), "dark")}
    monkeypatch.setattr("rcjax.api.models.load", lambda name, **_: models[name])
    entry = rcjax.audit(["fixed", "original"], lit, against="rot180")["models"][0]
    assert entry["advice"]["command"].startswith("rcjax repair original ")
