"""Whose a workdir is, when its results stand, and what an edit to its records does."""

import json
import shutil
import sys

import pytest
from PIL import Image

import rcjax
from rcjax.cli import main
from rcjax.cli.tables import format_results
from rcjax.training import loop
from rcjax.training.config.sections import data_facts, open_data
from rcjax.training.workdir.claiming import check_data, claim
from rcjax.training.workdir.locking import locked
from rcjax.training.workdir.records import read_results
from tests.helpers import ROOT, tiny_config, tiny_flags


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run [1]")


def edit(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


def test_results_stand_for_a_copy_of_the_data_and_not_for_swapped_classes(run, photos, tmp_path):
    copy = shutil.copytree(photos, tmp_path / "copy", copy_function=shutil.copyfile)
    assert rcjax.train_and_evaluate(tiny_config(copy), run)["examples"] == 6
    for old, new in [("red", "x"), ("blue", "red"), ("x", "blue")]:
        (copy / old).rename(copy / new)
    with pytest.raises(rcjax.RcjaxError, match="images or their labels have changed"):
        rcjax.train_and_evaluate(tiny_config(copy), run)


def test_an_edit_to_the_users_loss_shows(photos, tmp_path):
    (loss := tmp_path / "mine.py").write_text("def f(*_): return 1")
    config, run = tiny_config(photos, method__loss=f"{loss}:f"), tmp_path / "run"
    run.mkdir()
    claim(run, config, facts := data_facts(*open_data(config)))
    (run / "results.json").touch()
    claim(run, config, facts)
    loss.write_text("def f(*_): return 2")
    with pytest.raises(rcjax.RcjaxError, match="loss_file"):
        claim(run, config, facts)


def test_an_edit_at_the_end_of_a_large_file_shows(photos, tmp_path):
    copy, run = shutil.copytree(photos, tmp_path / "copy"), tmp_path / "run"
    (picture := Image.new("RGB", (300, 300), "red")).save(copy / "red/large.bmp")
    config, facts = tiny_config(copy), lambda: data_facts(*open_data(tiny_config(copy)))
    run.mkdir()
    claim(run, config, facts())
    check_data(run, facts())
    picture.putpixel((0, 0), (0, 0, 0))  # A BMP's top row comes last.
    picture.save(copy / "red/large.bmp")
    with pytest.raises(rcjax.RcjaxError, match="images or their labels have changed"):
        check_data(run, facts())


def test_a_run_keeps_its_choice_of_exact_pixels(run, photos, monkeypatch):
    monkeypatch.setenv("RCJAX_EXACT_PIXELS", "1")
    with pytest.raises(rcjax.RcjaxError, match="started without --exact"):
        rcjax.train_and_evaluate(tiny_config(photos), run)


@pytest.mark.parametrize("keys", [{}, {"fingerprint": 64 * "0"}], ids=["none", "of a sample"])
def test_a_run_without_a_full_fingerprint_is_given_with_a_warning(run, photos, caplog, keys):
    edit(run / "data.json", lambda x: (x.pop("fingerprint"), x.pop("exact_pixels"), x.update(keys)))
    before = (run / "data.json").read_text()
    assert rcjax.train_and_evaluate(tiny_config(photos), run)["examples"] == 6
    assert "no fingerprint" in caplog.text and (run / "data.json").read_text() == before


def test_a_run_that_has_lost_the_record_of_its_data_is_refused(run, photos):
    (run / "data.json").unlink()
    with pytest.raises(rcjax.RcjaxError, match=r"data\.json is missing"):
        rcjax.train_and_evaluate(tiny_config(photos), run)


def test_a_mistyped_score_is_named(run):
    edit(run / "results.json", lambda results: results["top1"].update(T=None))
    with pytest.raises(rcjax.RcjaxError, match="in top1, Expected `float`, got `null`"):
        read_results(run)


@pytest.mark.skipif(sys.platform != "linux", reason="Reading /proc/self/mem gives a real EIO.")
def test_an_unreadable_run_is_still_a_model_and_gets_one_line(run, photos, capfd):
    def spoil(file):
        file.unlink()
        file.symlink_to("/proc/self/mem")

    for file in list(run.glob("checkpoints/30/variables/**/d/*")):
        spoil(file)
    assert main(["predict", str(run), str(photos)]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert "Can't reach" in line and "Input/output error" in line
    spoil(run / "config.json")
    other = ROOT / "tests/stored/workdir-1"
    assert main(["predict", str(other), str(photos), f"--out={run}/data.json"]) == 1
    assert "part of the stored model" in capfd.readouterr().err


def test_a_run_that_failed_before_its_first_checkpoint_gives_way(
    photos, trained, tmp_path, monkeypatch, capsys
):
    def exhausted(*_):
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 99 GB")

    command = ["train", "--config=rccnn", f"--workdir={tmp_path}", *tiny_flags(photos)]
    with monkeypatch.context() as patch:
        patch.setattr(loop, "initial_state", exhausted)
        assert main([*command, "--config.train.batch_size=65536", "--config.data.source=sample"])
    assert "Out of memory. Use a smaller batch" in capsys.readouterr().err
    edit(tmp_path / "config.json", lambda config: config["train"].update(batch_size=200_000))
    assert main(command) == 0
    for name in ("config.json", "data.json", "metrics.jsonl"):
        assert (tmp_path / name).read_text() == (trained / name).read_text()


def test_someone_elses_config_is_not_taken_for_a_failed_runs(photos, tmp_path):
    (tmp_path / "config.json").write_text(mine := '{"format_version": 1, "experiment": "mine"}')
    with pytest.raises(rcjax.RcjaxError, match="not as rcjax wrote it"):
        rcjax.train_and_evaluate(tiny_config(photos), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == [mine]


def test_a_workdir_is_never_inside_a_model(run, photos, tmp_path):
    repaired = shutil.copytree(ROOT / "tests/stored/repair-1", tmp_path / "fixed")
    for workdir, message in {run / "checkpoints/40": "stored model", repaired: "repair"}.items():
        with pytest.raises(rcjax.RcjaxError, match=message):
            rcjax.train_and_evaluate(tiny_config(photos), workdir)


def test_the_users_own_lock_file_is_kept(tmp_path):
    (tmp_path / ".lock").write_text("mine")
    with locked(tmp_path):
        assert (tmp_path / ".lock.backup-1").read_text() == "mine"


def edits(content):
    """Each key in turn is removed, or given a value of another type."""
    for key, value in content.items():
        yield {name: each for name, each in content.items() if name != key}
        yield from (content | {key: wrong} for wrong in (None, "x", [[]], {"x": []}))
        if isinstance(value, dict):
            yield from (content | {key: inner} for inner in edits(value))


@pytest.mark.parametrize("name", ["lenses-1", "xlayer-1"])
def test_edited_results_are_shown_or_explained(name, tmp_path):
    refused = 0
    for content in edits(json.loads((ROOT / "tests/stored" / name / "results.json").read_text())):
        (tmp_path / "results.json").write_text(json.dumps(content))
        try:
            assert "rot90" in format_results(read_results(tmp_path))
        except rcjax.RcjaxError as error:
            refused += "results.json" in str(error)
    assert refused > 100


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", lambda c: c.pop("experiment"), "experiment"),
        ("config.json", lambda c: c.pop("format_version"), "no format_version"),
        ("config.json", lambda c: c["data"].pop("mean"), "lacks data.mean"),
        ("config.json", lambda c: c["data"].update(size="8"), "data.size must be"),
        ("config.json", lambda c: c["data"].update(std=[]), "data.std must be"),
        ("config.json", lambda c: c["model"].update(name="vgg"), "model.name must be"),
        ("config.json", lambda c: c["model"].update(width=5), "not of the model"),
        ("data.json", lambda c: c.pop("channels"), "channels"),
        ("data.json", lambda c: c.update(classes="rgb"), "classes"),
        ("data.json", lambda c: c["classes"].clear(), "two different classes"),
        ("data.json", lambda c: c["classes"].pop(), "not of the model"),
    ],
)
def test_an_edited_record_is_named(run, name, change, message):
    edit(run / name, change)
    with pytest.raises(rcjax.RcjaxError, match=message) as error:
        rcjax.load(run)
    assert name in str(error.value)
