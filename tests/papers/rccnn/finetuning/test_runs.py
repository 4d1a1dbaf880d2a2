import json
import logging
import shutil

import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from scipy import special

import rcjax
from rcjax.cli.tables import format_results
from tests.helpers import assert_trees_equal, read_metrics, scenes, write_pictures
from tests.onnx_graphs import run
from tests.papers.rccnn.finetuning.hosts import HOSTS, import_convolutions, tuning_config
from tests.papers.rccnn.test_recipe import interrupt_at


def assert_exports(model, folder):
    rcjax.export(model, folder / "tuned.onnx")
    squares = np.stack([model.preprocessing.fit(picture) for picture in scenes(3)])
    served = run(folder / "tuned.onnx", squares)
    assert any(
        x.shape == (3, len(model.classes)) and np.allclose(x, model.predict(scenes(3)), atol=1e-4)
        for x in served
    )


@pytest.fixture(scope="module")
def tuned(photos, tmp_path_factory):
    """A folder with an imported graph, and a finished run that started from it."""
    folder = tmp_path_factory.mktemp("tuned")
    import_convolutions(folder / "host")
    rcjax.train_and_evaluate(tuning_config(folder / "host", photos, data__size=12), folder / "run")
    return folder


def test_it_learns_new_classes_leaves_frozen_layers_alone_and_exports(tuned, photos, tmp_path):
    model, host = rcjax.load(tuned / "run"), rcjax.load(tuned / "host")
    assert model.classes == ("blue", "green", "red") and model.preprocessing.size == 12
    assert (model.predict(photos).argmax(axis=1) == np.repeat(range(3), 12)).all()
    pictures = np.stack([host.preprocessing.fit(x) for x in scenes(2)]).astype(np.float32)
    before, after = (x.apply(x.variables, pictures).features for x in (host, model))
    np.testing.assert_allclose(after["stage1"], before["stage1"], atol=1e-5)
    assert not np.allclose(after["pooled"], before["pooled"], atol=0.01)
    assert_exports(model, tmp_path)


def test_the_table_has_each_class_and_the_commonest_confusions(tuned):
    results = json.loads((tuned / "run/results.json").read_text())
    assert results["by_class"]["none"] == {"blue": 1, "green": 1, "red": 1}
    results["by_class"]["RTS"] = {"blue": 1, "green": 1, "red": 0.5}
    results["confusions"]["RTS"] = [{"label": "red", "answer": "a\x1b[2J", "share": 0.5}]
    lines = format_results(results).splitlines()
    assert [line.split() for line in lines[1:3]] == [["class", "none", "RTS"], ["red", "100", "50"]]
    assert r"  50% of red is taken for 'a\x1b[2J'" in lines
    assert "rough" in lines[-1] and "rough" not in format_results(results | {"examples": 100})


def test_the_table_leaves_out_a_top_5_that_says_nothing(tuned):
    results = json.loads((tuned / "run/results.json").read_text())
    assert "top-1" in format_results(results) and "top-5" not in format_results(results)
    assert "top-5" in format_results(results | {"top5": results["top5"] | {"RTS": 0.9}})


def test_a_run_resumes_exactly_after_its_host_is_gone(tuned, photos, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "rcjax")
    host = shutil.copytree(tuned / "host", tmp_path / "host")
    config = tuning_config(host, photos, data__size=12)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 15)
        rcjax.train_and_evaluate(config, tmp_path / "run")
    assert "Estimated time" in caplog.text
    shutil.rmtree(host)
    shutil.copytree(HOSTS["vit"], host)
    with pytest.raises(rcjax.RcjaxError, match="has changed since it started"):
        rcjax.train_and_evaluate(config, tmp_path / "run")
    shutil.rmtree(host)
    rcjax.train_and_evaluate(config, tmp_path / "run")
    assert_trees_equal(*(rcjax.load(x / "run").variables for x in (tmp_path, tuned)))
    assert read_metrics(tmp_path / "run") == read_metrics(tuned / "run")
    with pytest.raises(rcjax.RcjaxError, match="part of the stored model"):
        rcjax.export(tmp_path / "run", tmp_path / "run/starting-model/import.json")


def test_without_labels_the_first_loss_is_the_entropy_of_the_hosts_clean_answers(tmp_path):
    pictures = np.repeat(scenes(1), 10, axis=0)
    settings = {"data__mirror": False, "train__log_every": 1, "eval__distortions": "dark"}
    config = tuning_config(
        "vit", write_pictures(tmp_path / "photos", pictures), "plain", **settings
    )
    results = rcjax.train_and_evaluate(config, tmp_path / "run")
    host = rcjax.load(HOSTS["vit"])
    entropy = special.entr(host.predict(pictures[0])).sum()
    assert read_metrics(tmp_path / "run")[0]["loss"] == pytest.approx(entropy, rel=0.01)
    assert rcjax.load(tmp_path / "run").classes == host.classes
    assert results["host_agreement"]["none"] == 1 and list(results["agreement"]) == ["none", "dark"]
    assert "Agreement with the host's" in format_results(results)
    assert format_results(results).startswith("Agreement (%) by the host's answer")


@pytest.mark.slow
def test_without_labels_a_smaller_model_learns_the_hosts_answers_on_changed_photos(
    tuned, photos, tmp_path
):
    changes = {"method__transform": "dark:0.1", "eval__distortions": "", "data__labels": False}
    changes["optimizer__pretrained_rate"] = 5.5  # The default is for a host with more to forget.
    config = tuning_config(
        tuned / "run", photos, data__size=8, train__steps=60, model__freeze="none", **changes
    )
    results = rcjax.train_and_evaluate(config, tmp_path / "run")
    assert list(results["agreement"]) == ["none", "R", "T", "S", "RTS", "dark:0.1"]
    assert results["agreement"]["dark:0.1"] == 1 > results["host_agreement"]["dark:0.1"]
    model = rcjax.load(shutil.move(tmp_path / "run", tmp_path / "moved"))
    assert model.classes == ("blue", "green", "red") and model.preprocessing.size == 8


@pytest.mark.slow
def test_a_host_whose_input_is_not_square_teaches_a_smaller_model(photos, tmp_path):
    host = import_convolutions(tmp_path / "host", width=24)
    config = tuning_config(host, photos, data__size=8, data__labels=False, train__steps=2)
    assert rcjax.train_and_evaluate(config, tmp_path / "run")["host_agreement"]["none"] == 1
    model = rcjax.load(tmp_path / "run")
    assert model.preprocessing.input_size == (8, 12) and np.isfinite(model.predict(photos)).all()


@pytest.mark.slow
def test_a_resnet_with_a_transformer_trains_only_the_statistics_of_its_free_layers(
    photos, tmp_path
):
    config = tuning_config("resnet", photos, "st", data__size=16, model__freeze_statistics=False)
    rcjax.train_and_evaluate(config, tmp_path / "run")
    model, host = rcjax.load(tmp_path / "run"), rcjax.load(HOSTS["resnet"])
    before, after = (flatten_dict(x.variables) for x in (host, model))
    moved = {(p[0], p[1][:6]) for p in before if not np.array_equal(before[p], after[p])}
    assert moved == {("params", "stage4"), ("batch_stats", "stage4"), ("params", "logits")}
    assert after["params", "localiser", "Dense_1", "kernel"].any()
