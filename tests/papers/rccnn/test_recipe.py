import json
import shutil
import signal

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from tqdm import tqdm

import rcjax
from rcjax.training import loop
from rcjax.training.checkpoints import saved_steps
from rcjax.training.config import sections as parts
from rcjax.training.metrics import MetricWriter
from rcjax.training.workdir.records import read_config
from tests.helpers import assert_trees_equal, read_metrics, tiny_config, write_classes


def interrupt_at(monkeypatch, stop):
    write = MetricWriter.write

    def write_then_stop(self, step, scalars):
        write(self, step, scalars)
        if step == stop:
            raise KeyboardInterrupt

    monkeypatch.setattr(MetricWriter, "write", write_then_stop)


def test_a_run_leaves_its_results_metrics_and_last_two_checkpoints(trained):
    results = json.loads((trained / "results.json").read_text())
    assert list(results["top1"]) == list(results["top5"]) == ["none", "R", "T", "S", "RTS"]
    assert (results["top1"]["none"], results["examples"], results["format_version"]) == (1, 6, 1)
    assert sorted(path.name for path in (trained / "checkpoints").iterdir()) == ["20", "30"]
    lines = read_metrics(trained)
    assert [line["step"] for line in lines if "test_loss" in line] == [10, 20, 30]
    terms = {"loss", "classification", "consistency/conv3", "consistency/fc", "consistency/logits"}
    assert all(terms < line.keys() for line in lines)


def test_interrupted_equals_uninterrupted(trained, photos, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 15)
        rcjax.train_and_evaluate(tiny_config(photos), tmp_path)
    assert saved_steps(tmp_path / "checkpoints") == [10]
    assert not (tmp_path / "results.json").exists()

    interrupt_at(monkeypatch, 5)  # Would stop a run that started over.
    rcjax.train_and_evaluate(tiny_config(photos), tmp_path)
    assert_trees_equal(rcjax.load(tmp_path).variables, rcjax.load(trained).variables)
    for name in ("metrics.jsonl", "results.json"):
        assert (tmp_path / name).read_text() == (trained / name).read_text()


def test_sigterm_saves_the_next_step_and_the_run_ends_as_if_unbroken(
    trained, photos, tmp_path, monkeypatch
):
    class SignalsAt13(tqdm):
        def update(self):
            super().update()
            if self.n == 13:
                with pytest.raises(rcjax.RcjaxError, match="Another run is using"):
                    rcjax.train_and_evaluate(tiny_config(photos), tmp_path)
                signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(loop, "progress_bar", SignalsAt13)
    with pytest.raises(SystemExit, match="143"):
        rcjax.train_and_evaluate(tiny_config(photos), tmp_path)
    assert saved_steps(tmp_path / "checkpoints") == [10, 13]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

    rcjax.train_and_evaluate(tiny_config(photos), tmp_path)
    assert_trees_equal(rcjax.load(tmp_path).variables, rcjax.load(trained).variables)
    assert read_metrics(tmp_path) == read_metrics(trained)


def test_a_finished_run_whose_last_checkpoint_is_damaged_is_mended(trained, photos, tmp_path):
    workdir = shutil.copytree(trained, tmp_path / "run")
    shutil.rmtree(workdir / "checkpoints/30/variables")
    rcjax.train_and_evaluate(tiny_config(photos), workdir)
    assert_trees_equal(rcjax.load(workdir).variables, rcjax.load(trained).variables)
    assert read_metrics(workdir) == read_metrics(trained)


def test_another_config_is_refused_with_the_difference(trained, photos):
    config = tiny_config(photos, seed=1, method__weights__fc=0.5)
    with pytest.raises(rcjax.RcjaxError) as error:
        rcjax.train_and_evaluate(config, trained)
    assert "seed: 0 there, 1 now" in str(error.value)
    assert "method.weights.fc: None there, 0.5 now" in str(error.value)


@pytest.fixture
def unscored(trained, tmp_path):
    """A run that stopped between its last checkpoint and its results."""
    workdir = shutil.copytree(trained, tmp_path / "run")
    (workdir / "results.json").unlink()
    return workdir


def test_a_stored_config_that_lacks_a_key_takes_its_default(unscored, photos):
    stored = json.loads((unscored / "config.json").read_text())
    del stored["data"]["mirror"], stored["method"]
    (unscored / "config.json").write_text(json.dumps(stored))
    with pytest.raises(rcjax.RcjaxError, match=r"data\.mirror: False there, True now"):
        rcjax.train_and_evaluate(tiny_config(photos, data__mirror=True), unscored)
    assert rcjax.train_and_evaluate(tiny_config(photos), unscored)["top1"]["none"] == 1


def test_a_stored_config_may_have_an_old_spelling_of_a_change(unscored):
    stored = json.loads((unscored / "config.json").read_text())
    stored["method"]["transform"] = "RTS+blur=2"
    (unscored / "config.json").write_text(json.dumps(stored))
    assert rcjax.load(unscored).classes == ("blue", "green", "red")
    assert read_config(unscored).method.transform == "RTS+blur:2"


def test_resuming_on_changed_data_is_refused(unscored, photos):
    facts = json.loads((unscored / "data.json").read_text())
    (unscored / "data.json").write_text(json.dumps(facts | {"classes": ["blue", "green", "pink"]}))
    with pytest.raises(rcjax.RcjaxError, match=r"classes: .*pink.* there, .*red.* now"):
        rcjax.train_and_evaluate(tiny_config(photos), unscored)


def test_a_finished_run_knows_its_data_by_any_spelling_and_notices_a_change(
    trained, photos, tmp_path
):
    workdir = shutil.copytree(trained, tmp_path / "run")
    assert rcjax.train_and_evaluate(tiny_config(f"{photos}/"), workdir)["examples"] == 6
    facts = json.loads((workdir / "data.json").read_text())
    (workdir / "data.json").write_text(json.dumps(facts | {"train": 29}))
    with pytest.raises(rcjax.RcjaxError, match="train: 29 there, 30 now"):
        rcjax.train_and_evaluate(tiny_config(photos), workdir)


def test_someone_elses_files_are_not_overwritten(photos, tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(rcjax.RcjaxError, match="another --workdir"):
        rcjax.train_and_evaluate(tiny_config(photos), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("first_bad_step", [13, 20])  # At 20, only the weights are NaN so far.
def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(
    photos, tmp_path, monkeypatch, first_bad_step
):
    poisoned = optax.sgd(lambda count: jnp.where(count + 1 < first_bad_step, 0.01, jnp.nan))
    monkeypatch.setattr(parts, "make_optimizer", lambda *_: poisoned)
    with pytest.raises(rcjax.RcjaxError, match=r"NaN.*of step 10, is kept"):
        rcjax.train_and_evaluate(tiny_config(photos, train__eval_every=30), tmp_path)
    assert saved_steps(tmp_path / "checkpoints") == [10]
    assert np.isfinite(rcjax.load(tmp_path).predict(photos)).all()


@pytest.mark.slow
def test_broken_images_are_counted_across_a_resume(tmp_path):
    write_classes(tmp_path / "data/train", {"blue": 40, "red": 40})
    write_classes(tmp_path / "data/test", {"blue": 2, "red": 2})
    broken = [tmp_path / "data/test/red/00.png", tmp_path / "data/train/red/00.png"]
    for path in broken:
        path.write_bytes(path.read_bytes()[:60])
    config = tiny_config(tmp_path / "data", train__steps=10)
    rcjax.train_and_evaluate(config, tmp_path / "run")
    (tmp_path / "run/results.json").unlink()
    results = rcjax.train_and_evaluate(config, tmp_path / "run")
    assert (results["skipped_images"], results["examples"]) == (list(map(str, broken)), 3)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("rccnn:imagenet,conv,R", {"data__size": 72, "data__crop": 67, "model__width": 6}),
        ("rccnn:cifar10,augment", {"model__dtype": "bfloat16"}),
    ],
)
@pytest.mark.slow
def test_a_recipe_runs_when_shrunk(photos, tmp_path, name, settings):
    config = tiny_config(photos, name, train__steps=2, eval__repeats=1, **settings)
    rcjax.train_and_evaluate(config, tmp_path)
    assert read_metrics(tmp_path)[-1]["step"] == 2
    assert np.isfinite(rcjax.load(tmp_path).embed(photos / "red")).all()
