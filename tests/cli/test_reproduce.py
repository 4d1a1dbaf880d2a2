import json
import re
import shutil
import statistics
from unittest import mock

import numpy as np
import pytest

import rcjax
from rcjax.cli import main
from rcjax.papers.reproduce.planning import RECIPES, recipe_for
from rcjax.papers.reproduce.tables import tables
from tests.helpers import ROOT, TINY, write_classes, write_shapes
from tests.papers.feature_lenses.test_recipe import TINY as TINY_LENSES


def reproduce(table, data, out, *flags, settings=TINY):
    keys = [f"--config.{key}={value}" for key, value in settings.items()]
    return main(["reproduce", table, f"--data={data}", f"--out={out}", *map(str, flags), *keys])


def read(path):
    return json.loads(path.read_text())


def cells(out, table, row, measure="top1"):
    lines = read(out / f"{table}.json")["lines"]
    return next(x["cells"] for x in lines if (x["row"], x["measure"]) == (row, measure))


@pytest.fixture(scope="module")
def filled(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("tables")
    assert reproduce("rccnn-1", photos, out, "--rows=plain", "--seeds=2") == 0
    return out


def test_a_cell_is_the_mean_of_its_runs_beside_the_papers_figure(filled):
    runs = [read(path)["top1"] for path in sorted(filled.glob("*/results.json"))]
    assert len(runs) == 2  # The plain network serves all four columns.
    for column, cell in cells(filled, "rccnn-1", "plain").items():
        assert cell["by_seed"] == [run[column] for run in runs]
    values = [100 * run["RTS"] for run in runs]
    expected = f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f} (33.3)"
    text = (filled / "rccnn-1.md").read_text()
    assert expected in text and "train.steps=30" in text


def test_tables_share_runs_resume_them_and_count_every_finished_seed(
    filled, photos, tmp_path, capsys
):
    out = shutil.copytree(filled, tmp_path / "tables")
    first, second = sorted(out.glob("*/"))
    before = read(first / "results.json")
    (first / "results.json").unlink()
    shutil.rmtree(first / "checkpoints/30")
    reproduce("rccnn-2", photos, out, "--rows=plain", "--dry-run")
    assert "at step 20" in capsys.readouterr().out

    assert reproduce("rccnn-2", photos, out, "--rows=plain") == 0
    output = capsys.readouterr()
    assert "Resuming from step 20" in output.err and second.name not in output.err
    assert output.out == (out / "rccnn-2.md").read_text()
    assert read(first / "results.json") == before
    assert len(cells(out, "rccnn-2", "plain")["none"]["by_seed"]) == 2


def test_retrieval_is_scored_once_and_only_for_the_same_pictures(filled, photos, tmp_path, capsys):
    out = shutil.copytree(filled, tmp_path / "tables")
    objects = write_classes(tmp_path / "objects", {"red": 4, "green": 4, "a": 4, "b": 4})
    flags = ["--rows=plain", "--retrieval", objects]
    assert reproduce("rccnn-3", photos, out, *flags, "--distractors", photos) == 0
    (direct,) = rcjax.retrieval(min(out.glob("*/")), objects, distractors=photos).values()
    found = cells(out, "rccnn-3", "plain", "ns")
    assert found["alone"]["mean"] == direct["upright"]["score"]
    assert found["distractors"]["mean"] == direct["upright_with_distractors"]["score"]
    assert reproduce("rccnn-3", photos, out, *flags, "--distractors", objects) == 1
    assert "was measured with --distractors" in capsys.readouterr().err


def test_retrieval_follows_the_content_of_its_folder_and_not_its_place(
    filled, photos, tmp_path, capsys
):
    out = shutil.copytree(filled, tmp_path / "tables")
    objects = write_classes(tmp_path / "objects", {"red": 4, "green": 4})

    def score(folder):
        assert reproduce("rccnn-3", photos, out, "--rows=plain", "--retrieval", folder) == 0
        return cells(out, "rccnn-3", "plain", "ns")["alone"]["mean"], capsys.readouterr().err

    assert score(objects)[0] == 4
    moved = shutil.copytree(objects, tmp_path / "moved", copy_function=shutil.copyfile)
    assert "Run 1 of" not in score(moved)[1]
    shutil.copy(objects / "green/00.png", objects / "red/00.png")
    (direct,) = rcjax.retrieval(min(out.glob("*/")), objects).values()
    assert score(objects)[0] == direct["upright"]["score"] < 4


def test_a_table_is_not_given_for_other_data(filled, photos, tmp_path, capsys):
    other = shutil.copytree(photos, tmp_path / "photos")
    shutil.copy(other / "red/01.png", other / "red/00.png")
    assert reproduce("rccnn-1", other, filled, "--rows=plain") == 1
    assert "images or their labels have changed" in capsys.readouterr().err


def test_a_table_replaces_only_a_table_as_it_was_written(filled, photos, tmp_path):
    out = shutil.copytree(filled, tmp_path / "tables")
    assert reproduce("rccnn-1", photos, out, "--rows=plain") == 0
    assert list(out.glob("*backup*")) == []
    mine = {"md": (out / "rccnn-1.md").read_text() + "\nMy notes.\n", "json": "[1]"}
    for suffix, text in mine.items():
        (out / f"rccnn-1.{suffix}").write_text(text)
    assert reproduce("rccnn-1", photos, out, "--rows=plain") == 0
    assert {s: (out / f"rccnn-1.{s}.backup-1").read_text() for s in mine} == mine


@pytest.mark.slow
def test_the_lens_tables_share_a_host_and_a_run(tmp_path):
    shapes, out = write_shapes(tmp_path / "shapes.npz"), tmp_path / "tables"
    settings = TINY_LENSES | {"host.steps": 2, "train.steps": 2, "optimizer.learning_rate": 0.01}
    for table, rows in {"lenses-1": "paper", "lenses-2": "tac", "lenses-3": "lenses"}.items():
        assert reproduce(table, shapes, out, "--rows", rows, "--small", settings=settings) == 0
    host, lenses = sorted(out.glob("*/"))
    run = read(lenses / "results.json")
    assert read(lenses / "host.json")["absolute_path"] == str(host)
    for measure in ("host_top5", "host_correlation", "host_channel_correlation"):
        found = cells(out, "lenses-1", "host", measure)
        assert found["rot90"]["mean"] == pytest.approx(run[measure]["rot90"])
    assert cells(out, "lenses-1", "host")["third"]["paper"] == 0.37
    told = cells(out, "lenses-2", "tac", "turn_accuracy_by_change")["rot180"]
    assert (told["mean"], told["paper"]) == (run["turn_accuracy_by_change"]["rot180"], 0.807)
    turned = cells(out, "lenses-3", "lenses")["turned"]
    assert (turned["mean"], turned["paper"]) == (run["top1"]["mnist-rot"], 0.866)


@pytest.mark.parametrize("name", tables("imagenet"))
def test_a_dry_run_sizes_imagenet_without_the_data_and_writes_nothing(name, tmp_path, capsys):
    assert reproduce(name, "tfds:imagenet2012", tmp_path / "out", "--dry-run", settings={}) == 0
    runs = {"rccnn-1": 33, "rccnn-2": 5, "rccnn-3": 5, "lenses-1": 0, "lenses-2": 5, "lenses-3": 3}
    plan = capsys.readouterr().out
    assert f"Training runs: {runs[name]}." in plan
    assert ("230,400,000" in plan) == name.startswith("rccnn")  # Two views, 450,000 x 256.
    assert list(tmp_path.iterdir()) == []


def test_every_row_has_a_figure_or_a_gap_for_every_column():
    for table in (table for recipe in RECIPES for table in tables(recipe).values()):
        lengths = {len(figures) for row in table.rows.values() for figures in row.paper.values()}
        assert lengths == {len(table.columns)}


def test_the_recipe_follows_the_pictures(photos, tmp_path):
    large = write_classes(tmp_path / "large", {"a": 2, "b": 2}, size=(90, 70))
    (large / "a/00.png").write_bytes(b"broken")
    np.savez(tmp_path / "grey.npz", x_train=np.zeros((4, 9, 9), np.uint8), y_train=[0, 1, 0, 1])
    sources = [large, photos, tmp_path / "grey.npz", "sample"]
    assert [recipe_for(str(s)) for s in sources] == ["imagenet", "cifar10", "mnist", "sample"]


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        ("table-9", [], "rccnn-1, rccnn-2"),
        ("rccnn-1", ["--seeds=0"], "1 or more"),
        ("rccnn-1", ["--seeds=1000000"], "at most 1,000"),
        ("rccnn-1", ["--rows", "cls train.steps=None"], "needs a value"),
        ("rccnn-1", ["--recipe=svhn"], "Unknown recipe"),
        ("rccnn-1", ["--columns=X"], "R, T, S, RTS"),
        ("rccnn-1", ["--rows", "plain", "nonsense"], "row 'nonsense'"),
        ("rccnn-1", ["--rows", "cls train.steps"], "KEY=VALUE"),
        ("rccnn-1", ["--rows", "cls", "train.steps=9"], "quotes"),
        ("rccnn-1", ["--rows", "cls train.steps=0"], "above 0"),
        ("rccnn-1", ["--config.seed=3"], "--seeds"),
        ("rccnn-1", ["--retrieval=x"], "rccnn-3 alone"),
        ("rccnn-3", [], "needs --retrieval"),
        ("rccnn-3", ["--retrieval=nowhere"], "nowhere"),
    ],
)
def test_a_mistake_is_refused_before_any_run(table, flags, message, photos, tmp_path, capsys):
    assert reproduce(table, photos, tmp_path, *flags) == 1
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_other_settings_are_refused_before_any_run(filled, photos, capsys):
    before = set(filled.iterdir())
    settings = TINY | {"train.steps": 31}
    assert reproduce("rccnn-1", photos, filled, "--rows", "cls", "plain", settings=settings) == 1
    assert "another --out" in capsys.readouterr().err
    assert set(filled.iterdir()) == before


@pytest.mark.slow
def test_the_manuals_method_gets_its_row(photos, tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/reproduce.md").read_text()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a|b.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    assert reproduce("rccnn-1", photos, "out", "--rows=a|b.py", "--columns=RTS") == 0
    assert re.search(r"\| a\\\|b\.py +\| 1 +\| \d+\.\d +\|", capsys.readouterr().out)
    (run,) = (tmp_path / "out").glob("*/")
    first = json.loads((run / "metrics.jsonl").read_text().splitlines()[0])
    assert first["loss"] > first["classification"]
    (tmp_path / "a|b.py").write_text("raise SystemExit")
    assert rcjax.load(run).classes == ("blue", "green", "red")


@pytest.mark.parametrize("edited", ["data", "host"])
def test_a_hosts_scores_are_done_until_the_data_or_the_host_changes(
    edited, photos, tmp_path, monkeypatch
):
    data = shutil.copytree(photos, tmp_path / "photos")
    host = shutil.copytree(ROOT / "tests/stored/host", tmp_path / "host")
    score_host = mock.Mock(return_value={})
    monkeypatch.setattr("rcjax.papers.feature_lenses.recipe.score_host", score_host)

    def times_scored():
        settings = {"host.model": host}
        assert (
            reproduce("lenses-1", data, tmp_path / "out", "--recipe=sample", settings=settings) == 0
        )
        return score_host.call_count

    assert (times_scored(), times_scored()) == (1, 1)
    if edited == "data":
        shutil.copy(data / "red/01.png", data / "red/00.png")
    else:
        config = read(host / "config.json")
        config["pretrained_cfg"]["mean"] = [0.9, 0.1, 0.1]
        (host / "config.json").write_text(json.dumps(config))
    assert times_scored() == 2
