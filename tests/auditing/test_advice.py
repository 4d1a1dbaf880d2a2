import dataclasses
import functools
import json
import shlex
import subprocess
from pathlib import Path

import pytest
from PIL import Image

import rcjax
from rcjax.cli import main
from tests.helpers import scenes, tiny_config, tiny_flags, write_pictures
from tests.known_models import brittle, invariant, repaired, write_lit
from tests.onnx_graphs import save_classifier


def advice(model, data, against, **options):
    return rcjax.audit(model, data, against=against, **options)["models"][0]["advice"]


@functools.cache
def named(model, name="mine"):
    """As if it had been opened by that name."""
    return dataclasses.replace(
        model, host=type("Host", (), {"name": name, "is_traceable": True, "apply": None})
    )


def texts(advice):
    return " ".join(step["text"] for step in advice["steps"])


@pytest.fixture(autouse=True)
def lit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_lit(Path("lit"), 30)


def test_a_steady_model_needs_nothing(lit):
    found = advice(named(invariant()), lit, "quarter-turns,RTS,blur")
    assert found["headline"] == "For model, nothing needs repair."
    assert (found["command"], found["finetune_command"], found["steps"]) == (None, None, [])
    few = advice(named(invariant()), write_lit(Path("few"), 3), "blur")
    assert "nothing needs repair, as far as 6 images can show" in few["headline"]
    shaky = advice(named(brittle()), write_lit(Path("two"), 1), "rot180")
    assert "too soon to tell" in shaky["headline"] and not shaky["command"]


def test_only_what_hurts_is_in_the_command(lit):
    found = advice(named(brittle()), lit, "dark,quarter-turns,rot180+blur:1-2,half")
    assert found["command"] == (
        "rcjax repair mine lit --against quarter-turns,rot180+blur:1-2 --out mine-repaired"
    )
    assert "audit's own photos" in texts(found)


def test_the_output_is_new_and_each_models_own(lit):
    Path("out/mine-repaired").mkdir(parents=True)
    report = rcjax.audit([named(brittle())] * 2, lit, against="rot180", out="out/report")
    outputs = [shlex.split(model["advice"]["command"])[-1] for model in report["models"]]
    assert outputs == ["out/mine-repaired-2", "out/mine-repaired-3"]


@pytest.mark.parametrize(("train", "photos"), [(20, "split"), (15, None)])
def test_the_repair_learns_from_the_training_split_if_that_is_enough(train, photos):
    write_lit(Path("split/train"), train)
    write_lit(Path("split/test"), 10)
    found = advice(named(brittle()), "split", "rot180")
    assert (found["command"] and shlex.split(found["command"])[3]) == photos
    assert "audit's own photos" not in texts(found)
    assert ("training split has too few" in texts(found)) == (photos is None)


def test_what_a_shell_cannot_name_gets_no_command(lit):
    def flipped(picture):
        return picture[::-1]

    in_memory = [rcjax.read_image(file) for file in lit.glob("*/*")]
    for found in (
        advice(brittle(), lit, "rot180"),
        advice(named(brittle()), in_memory, "rot180"),
        advice(named(brittle()), lit, flipped),
        advice(named(brittle()), lit, {"blur": flipped, "blur:much": flipped}),
    ):
        assert found["hurts"] and not found["command"] and "rcjax.repair" in texts(found)


def test_shifts_and_a_poor_model_call_for_fine_tuning_which_needs_labels(lit):
    command = (
        "rcjax train --config=rccnn:finetune --config.model.pretrained=mine "
        "--config.data.source=lit --workdir=mine-tuned"
    )
    shaky = advice(named(brittle()), lit, "RTS")
    assert (shaky["command"], shaky["finetune_command"]) == (None, command)
    poor = advice(named(invariant(("down", "up"))), lit, "blur")
    assert poor["finetune_command"] == command and "wrong on most clean" in texts(poor)
    unlabelled = advice(named(brittle()), lit, "RTS", labels=False)
    assert not unlabelled["finetune_command"] and "labelled photos" in texts(unlabelled)


def test_a_few_flips_without_labels_come_with_a_caution(lit):
    def flips_the_palest(picture):
        return picture[::-1] if picture[..., :2].max() < 175 else picture

    for labels in (True, False):
        found = advice(brittle(), lit, flips_the_palest, labels=labels)
        assert found["hurts"] and ("check with labelled photos" in texts(found)) != labels


def test_a_repair_is_redone_from_its_host_and_only_for_something_new(lit):
    model = repaired(brittle(), "rot90", "blur:1-4", effort="fast")
    assert advice(model, lit, "rot180,blur")["command"] == (
        "rcjax repair mine lit --against rot90,blur:1-4,rot180 --effort fast --out mine-repaired"
    )
    for earlier, now in {"rotation": "rot180", "rot180+blur:1-4": "rot180+blur:2"}.items():
        weaker = advice(repaired(brittle(), earlier), lit, now)
        assert f"--against {earlier} --effort best" in weaker["command"]
        found = advice(repaired(brittle(), earlier, effort="best"), lit, now)
        assert found["command"] is None and f"still hurt by {now}" in found["headline"]


@pytest.mark.slow
def test_the_command_runs_in_a_shell_whatever_the_names(capsys):
    model, data = '-my "$(touch pwned)" model', "it's; a `folder` *"
    rcjax.import_model(save_classifier("in.onnx"), f"./{model}", mean=0.45, std=0.225)
    write_pictures(Path(data, "train"), scenes(120))
    write_pictures(Path(data, "test"), scenes(100, seed=1))
    options = [f"--data={data}", "--against=dark:0.5", "--out=report"]
    assert main(["audit", *options, "--", model]) == 0
    command = json.loads(Path("report/report.json").read_text())["models"][0]["advice"]["command"]
    assert command in capsys.readouterr().out
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True)
    assert main(words.splitlines()[1:]) == 0 and not Path("pwned").exists()

    fixed = words.splitlines()[-1]
    assert main(["audit", *options, "--", fixed, model]) == 0
    shipping = json.loads(Path("report/report.json").read_text())["comparisons"][0]["shipping"]
    assert (shipping["host"], shipping["repair"], shipping["worth_shipping"]) == (
        model,
        fixed,
        True,
    )


@pytest.mark.slow
def test_the_fine_tuning_command_runs_and_is_not_advised_twice(lit):
    for file in sorted(lit.glob("*/*")):  # Only the light tells the classes apart.
        Image.fromarray(rcjax.read_image(file).max(axis=-1)).save(file)
    rcjax.train_and_evaluate(tiny_config(lit, "rccnn:plain"), "plain")
    found = advice("plain", lit, "RTS")
    flags = [x for x in tiny_flags(lit) if ".train." in x]
    assert (
        main([*shlex.split(found["finetune_command"])[1:], *flags, "--config.train.steps=2"]) == 0
    )
    again = advice("plain-tuned", lit, "RTS")
    assert again["hurts"] and not again["finetune_command"] and "already" in texts(again)
