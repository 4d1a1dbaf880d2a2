import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import rcjax
from rcjax.cli import main
from rcjax.cli.tables import format_results
from rcjax.hosts.predictor import predictor_of
from rcjax.papers.opening import open_host
from rcjax.training.checkpoints import load_variables
from rcjax.training.config.limits import check_limits
from rcjax.training.config.settings import with_defaults
from rcjax.training.workdir.records import read_config
from tests.helpers import (
    ROOT,
    assert_trees_close,
    assert_trees_equal,
    read_metrics,
    tiny_config,
    write_shapes,
)

TINY = {
    "host.width": 4,
    "host.size": 17,
    "host.steps": 40,
    "host.batch_size": 16,
    "host.learning_rate": 0.02,
    "method.k": 1,
    "method.groups": 2,
    "method.upright_prior": 0.25,  # The test shows each of the four turns equally often.
    "optimizer.learning_rate": 0.2,
    "train.steps": 240,
    "train.batch_size": 16,
    "train.checkpoint_every": 120,
    "train.eval_every": 120,
}


def tiny(source, name="lenses", **settings):
    return tiny_config(source, name, base=TINY, **settings)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes") / "shapes.npz")


@pytest.fixture(scope="module")
def run(shapes, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("lenses")
    rcjax.train_and_evaluate(tiny(shapes), workdir)
    return workdir


@pytest.mark.slow
def test_lenses_win_back_what_turns_cost_the_host(run):
    results = json.loads((run / "results.json").read_text())
    for measure in ("top1", "top1_known", "host_top1", "correlation", "host_correlation"):
        assert list(results[measure]) == ["none", "rot90", "rot180", "rot270", "mnist-rot"]
    assert results["top1_known"]["none"] == results["host_top1"]["none"] > 0.9

    def turned(measure):
        return np.mean([results[measure][name] for name in ("rot90", "rot180", "rot270")])

    assert turned("top1") > turned("host_top1") + 0.25
    assert turned("correlation") > turned("host_correlation")
    assert results["turn_accuracy"] > 0.8
    assert format_results(results).splitlines()[1].split()[:3] == ["distortion", "host", "lensed"]
    assert {"lens/rot90", "turn", "test_loss"} < read_metrics(run)[-1].keys()


@pytest.mark.slow
def test_the_loaded_model_scores_as_reported_on_images_turned_beforehand(run, shapes):
    data, model = np.load(shapes), rcjax.load(run)
    answers = model.predict(np.rot90(data["x_test"], 1, (1, 2))).argmax(axis=1)
    reported = json.loads((run / "results.json").read_text())["top1"]["rot90"]
    assert (answers == data["y_test"]).mean() == reported


@pytest.mark.slow
def test_the_host_is_stored_apart_and_unchanged(run):
    host = open_host(str(run / "host"))
    assert_trees_equal(rcjax.load(run).variables["host"], host.variables)
    record = json.loads((run / "host.json").read_text())
    assert record["full_fingerprint"] == predictor_of(host).fingerprint
    stored = load_variables(run / "checkpoints")
    assert (list(stored), set(stored["params"])) == (
        ["params"],
        {"rot90", "rot180", "rot270", "turn"},
    )


@pytest.mark.parametrize("labels", ["shuffled", "absent"])
@pytest.mark.slow
def test_labels_change_no_lens(run, shapes, tmp_path, labels):
    data = dict(np.load(shapes))
    np.random.default_rng(0).shuffle(data["y_train"])
    kept = {name: array for name, array in data.items() if labels == "shuffled" or "x" in name}
    np.savez(tmp_path / "data.npz", **kept)
    config = tiny(tmp_path / "data.npz", host__model=str(run / "host"))
    results = rcjax.train_and_evaluate(config, tmp_path / "run")
    assert ("top1" in results, "agreement" in results) == (labels != "absent", labels == "absent")
    assert_trees_equal(*(load_variables(w / "checkpoints") for w in (run, tmp_path / "run")))


@pytest.mark.slow
def test_without_labels_or_the_cache_the_losses_are_the_same(run, shapes, tmp_path):
    np.savez(tmp_path / "data.npz", **{k: x for k, x in np.load(shapes).items() if "x" in k})
    config = tiny(tmp_path / "data.npz", host__model=str(run / "host"), method__cache_gb=0)
    results = rcjax.train_and_evaluate(config, tmp_path / "run")
    assert "top1" not in results and results["host_agreement"]["none"] == 1
    assert_trees_close(*(read_metrics(x)[0]["loss"] for x in (tmp_path / "run", run)), 1e-3)


@pytest.mark.slow
def test_a_resumed_run_ends_with_the_same_lenses(run, shapes, tmp_path):
    workdir = shutil.copytree(run, tmp_path / "moved")
    shutil.rmtree(workdir / "checkpoints/240")
    (workdir / "results.json").unlink()
    rcjax.train_and_evaluate(tiny(shapes), workdir)
    assert_trees_equal(*(load_variables(w / "checkpoints") for w in (run, workdir)))
    assert read_metrics(workdir) == read_metrics(run)


def test_a_finished_run_is_not_given_for_a_host_that_has_changed(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in (photos, ROOT / "tests/stored/host", ROOT / "tests/stored/lenses-1"):
        shutil.copytree(folder, "photos" if folder == photos else folder.name)
    config = read_config(tmp_path / "lenses-1")
    results = rcjax.train_and_evaluate(config, "lenses-1")
    assert results["examples"] == 6 and list(results["top1"])[-2:] == ["half", "third"]
    weights = load_file("host/model.safetensors")
    save_file(weights | {"fc.bias": weights["fc.bias"] + 1}, "host/model.safetensors")
    with pytest.raises(rcjax.RcjaxError, match="another host"):
        rcjax.train_and_evaluate(config, "lenses-1")


@pytest.mark.slow
def test_a_finished_run_is_not_given_for_a_host_with_other_classes(run, shapes, tmp_path):
    workdir = shutil.copytree(run, tmp_path / "run")
    assert rcjax.train_and_evaluate(tiny(shapes), workdir)["examples"] == 23
    facts = json.loads((workdir / "host/data.json").read_text())
    (workdir / "host/data.json").write_text(json.dumps(facts | {"classes": ["1", "0"]}))
    with pytest.raises(rcjax.RcjaxError, match="another host"):
        rcjax.train_and_evaluate(tiny(shapes), workdir)


@pytest.mark.slow
def test_lenses_follow_a_moved_host_and_refuse_any_other(run, trained, photos, tmp_path, capsys):
    workdir = shutil.copytree(run, tmp_path / "run")
    (workdir / "host").rename(tmp_path / "elsewhere")
    command = ["predict", str(workdir), str(photos / "red/00.png")]
    assert main(command) == 1
    assert "--host" in capsys.readouterr().err
    assert main([*command, "--host", str(tmp_path / "elsewhere"), "--size", "8"]) == 0
    with pytest.raises(rcjax.RcjaxError, match="another host"):
        rcjax.load(workdir, host=trained)


@pytest.mark.parametrize(
    "name",
    ["lenses:mnist,small,xlayer,scales", "lenses:cifar10,dataaug", "lenses:rp_rf", "lenses:orn"],
)
@pytest.mark.slow
def test_baselines_write_the_same_top1_keys(run, shapes, tmp_path, name):
    config = tiny(shapes, name, host__model=str(run / "host"), train__steps=2)
    results = rcjax.train_and_evaluate(config, tmp_path)
    assert list(results["top1"]) == list(results["host_top1"])
    if name in ("lenses:rp_rf", "lenses:orn"):
        assert results["top1"]["rot90"] == results["top1"]["none"]
    assert ("third" in results["top1"]) == ("scales" in name)
    assert rcjax.load(tmp_path).predict(np.zeros((9, 9))).shape == (1, 2)


@pytest.mark.parametrize("data", ["sample", "mnist", "cifar10", "imagenet"])
def test_small_shrinks_every_recipe(data):
    for method in ("lenses", "xlayer", "dataaug", "orn", "rp_rf"):
        full, small = (
            rcjax.get_config(f"lenses:{size} {data},{method}") for size in ("", "small,")
        )
        for config in (full, small):
            check_limits(with_defaults(config))
            assert config.method.name == method
        assert small.train.steps * small.train.batch_size <= 200_000
        assert small.host.width < 64 or "resnet18" in small.host.model


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method__loss": "l2"}, "mse\\+tac"),
        ({"method__loss": "nowhere.py:f"}, "nowhere.py, which does not exist"),
        ({"method__k": 5}, "only 2 x 2"),
        ({"method__turns": False}, "nothing to train"),
        ({"host__name": "alexnet"}, "resnet18"),
        ({"host__batch_size": 3}, "host.batch_size"),
        ({"host__transform": "X"}, "RTS"),
        ({"host__model": "/nowhere"}, "does not exist"),
    ],
)
def test_a_mistake_is_refused_before_any_training(shapes, tmp_path, settings, message):
    with pytest.raises(rcjax.RcjaxError, match=message):
        rcjax.train_and_evaluate(tiny(shapes, **settings), tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_users_loss_trains_lenses_and_opening_them_runs_no_file(run, shapes, tmp_path):
    (tmp_path / "mine.py").write_text("def seven(x, y): return 7 + 0 * y.sum(axis=(1, 2, 3))")
    settings = {"method__loss": f"{tmp_path}/mine.py:seven", "train__steps": 2}
    settings |= {"method__turns": False, "method__scales": True, "method__start": "identity"}
    config = tiny(shapes, host__model=str(run / "host"), **settings)
    assert list(rcjax.train_and_evaluate(config, tmp_path)["top1"]) == ["none", "half", "third"]
    assert read_metrics(tmp_path)[0]["lens/half"] == 7
    (tmp_path / "mine.py").write_text("raise SystemExit")
    assert rcjax.load(tmp_path).classes == ("0", "1")


def test_a_host_must_be_a_resnet(shapes, trained, tmp_path):
    with pytest.raises(rcjax.RcjaxError, match="need a ResNet"):
        rcjax.train_and_evaluate(tiny(shapes, host__model=str(trained)), tmp_path)


@pytest.mark.slow
def test_a_baseline_names_the_class_that_the_host_lacks(run, photos, tmp_path):
    with pytest.raises(rcjax.RcjaxError, match="'blue' is not one of the host's"):
        rcjax.train_and_evaluate(
            tiny(photos, "lenses:xlayer", host__model=str(run / "host")), tmp_path
        )


@pytest.mark.slow
def test_lenses_that_start_as_the_identity_learn_and_open_again(run, shapes, tmp_path):
    config = tiny(shapes, host__model=str(run / "host"), method__start="identity")
    results = rcjax.train_and_evaluate(config, tmp_path)
    assert results["top1"]["rot90"] > results["host_top1"]["rot90"] + 0.25
    data = np.load(shapes)
    answers = rcjax.load(tmp_path).predict(np.rot90(data["x_test"], 1, (1, 2))).argmax(axis=1)
    assert (answers == data["y_test"]).mean() == results["top1"]["rot90"]
