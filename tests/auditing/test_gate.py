"""`--fail-under` passes only on scores that mean something."""

import dataclasses
import functools
import json
import shutil

import pytest

import rcjax
from rcjax.cli import main
from tests.known_models import invariant, write_lit


@functools.cache
def collapsed():
    """It says "up" to everything, as a model does when its pixels are scaled down twice."""

    def apply(variables, pixels):
        output = invariant().apply(variables, pixels)
        return output._replace(logits=(output.logits / 255).at[:, 0].add(1))

    return dataclasses.replace(invariant(), apply=apply)


def audit(model, data, **options):
    return rcjax.audit(model, data, against="rot90,dark:0.5-0.9", fail_under=0.4, **options)


@pytest.fixture
def lit(tmp_path):
    return write_lit(tmp_path / "lit", 30)


@pytest.fixture
def flat(lit, tmp_path):
    (tmp_path / "flat").mkdir()
    for file in lit.glob("*/*"):
        shutil.copy(file, tmp_path / "flat" / f"{file.parent.name}-{file.name}")
    return tmp_path / "flat"


def write_table(flat, blank=(), test=()):
    rows = [
        f"{file.name},{'' if i in blank else file.name.split('-')[0]},"
        + ("test" if i in test else "train")
        for i, file in enumerate(sorted(flat.glob("*.png")))
    ]
    (flat / "labels.csv").write_text("\n".join(["file,label,split", *rows]))


@pytest.mark.parametrize("source", ["", "labels.csv"])
@pytest.mark.parametrize(
    ("blank", "test"),
    [(range(60), ()), (range(10, 50), ()), (range(20, 40), range(20, 40))],
    ids=["all", "most", "the test split"],
)
def test_blank_labels_are_refused(flat, source, blank, test):
    write_table(flat, blank, test)
    with pytest.raises(rcjax.RcjaxError, match="label"):
        audit(invariant(), flat / source)
    assert audit(invariant(), flat / source, labels=False)["gate"]["passed"]


@pytest.mark.parametrize("content", [b"", b"\x00\xff\x01" * 9, b"file,label\ngone.png,up\n"])
def test_unreadable_labels_are_refused(flat, content):
    (flat / "labels.csv").write_bytes(content)
    with pytest.raises(rcjax.RcjaxError, match=r"labels\.csv"):
        audit(invariant(), flat)


def test_sound_data_passes_with_labels_or_without(flat):
    (flat / "README.txt").write_text("Photos.")
    assert audit(invariant(), flat)["gate"]["passed"]
    write_table(flat, blank=[0], test=range(20, 40))
    report = audit(invariant(), flat)
    assert report["gate"]["passed"] and report["labelled"]


@pytest.mark.parametrize(("broken", "status"), [(2, 0), (58, 3)])
def test_mostly_broken_images_fail(lit, broken, status, tmp_path, monkeypatch, capsys):
    for file in sorted(lit.glob("*/*"), key=lambda file: file.name)[:broken]:
        file.write_text("broken")
    monkeypatch.setattr("rcjax.api.models.load", lambda *_, **__: invariant())
    options = [f"--data={lit}", f"--out={tmp_path}/r", "--against=rot90", "--fail-under=90"]
    assert main(["audit", "mine", *options]) == status
    assert json.loads((tmp_path / "r/report.json").read_text())["gate"]["below"] == []
    assert ("58 of 60 images can't be read" in capsys.readouterr().out) == bool(status)


@pytest.mark.parametrize("labels", [True, False])
def test_nothing_is_harmless_to_a_model_with_one_answer(lit, labels):
    report = audit(collapsed(), lit, labels=labels)
    (entry,) = report["models"]
    assert (report["gate"]["passed"], report["gate"]["below"]) == (False, [])
    assert {*entry["verdicts"].values(), *entry["curves"]["dark:0.5-0.9"]["verdicts"]} == {"unsure"}
    assert "one answer, up, to 60 of 60 images" in entry["advice"]["headline"]
    assert not entry["advice"]["finetune_command"]


def test_photos_of_one_class_pass_if_labels_say_so_and_the_model_has_other_answers(lit):
    shutil.rmtree(lit / "down")
    assert audit(invariant(), lit)["gate"]["passed"]
    assert not audit(collapsed(), lit)["gate"]["passed"]
    (entry,) = audit(invariant(), lit / "up")["models"]
    assert entry["one_answer"] and "subfolder named after it" in entry["advice"]["steps"][0]["text"]


def test_a_rare_class_that_the_model_finds_is_no_collapse(lit):
    for file in sorted(lit.glob("down/*"))[1:]:
        file.unlink()
    assert audit(invariant(), lit)["gate"]["passed"]
    assert not audit(collapsed(), lit)["gate"]["passed"]
