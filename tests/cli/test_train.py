import json

import pytest

from rcjax.cli import main
from scripts.kill_and_resume import differences, kill_repeatedly
from tests.helpers import ROOT, tiny_flags


@pytest.mark.slow
def test_a_command_killed_at_random_moments_resumes_to_the_same_weights(
    photos, tmp_path, monkeypatch, capsys
):
    flags = [f"--config={ROOT}/configs/rccnn.py:cls", *tiny_flags(photos)]
    flags += ["--config.train.steps", "100", "--config.train.eval_every=100"]
    workdir = tmp_path / "runs/rccnn-cls-seed0"
    kill_repeatedly(flags, workdir, kills=2, seed=0, within=0.3)
    monkeypatch.chdir(tmp_path)
    assert main(["train", *flags]) == 0
    out, err = capsys.readouterr()
    assert "Resuming from step" in err

    rts = json.loads((workdir / "results.json").read_text())["top1"]["RTS"]
    assert out.splitlines()[-2].split() == ["RTS", f"{100 * rts:.1f}"]
    assert "The model is in runs/rccnn-cls-seed0." in err.splitlines()[-1]
    assert main(["train", *flags, "--workdir=whole"]) == 0
    assert differences(workdir, tmp_path / "whole") == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config=rcnn", "one of: "),
        ("--config=rccnn:imagnet", "Unknown variant 'imagnet'"),
        ("--config=rccnn:R,T", "R and T both set the transform"),
        ("--config.strength=1", "Did you mean method.strength?"),
        ("--config.optimizer.lr=1", "Did you mean optimizer.learning_rate?"),
        ("--config.data.std=0.229", "scale of 0 to 255"),
        ("--config.train=1", "Unknown config key 'train'"),
        ("--config.train.steps=many", "train.steps must be a whole number"),
        ("--config.train.steps=0", "train.steps must be above 0"),
        ("--config.train.steps=None", "needs a value"),
        ("--config.train.steps=3000000000", "at most 2,147,483,647"),
        ("--config.train.batch_size=200000", "at most 131,072"),
        ("--config.model.width=1000000", "at most 4,096"),
        ("--config.data.size=1e30", "at most 8,192"),
        ("--config.data.size=1e999", "a whole number"),
        ("--config.data.mean=()", "one value"),
        ("--config.data.std=[[1]]", "one value"),
        ("--config.data.mean={[]:1}", "a list such as"),
        ("--config.train.steps", "needs a value"),
        ("--steps=3", "--config.KEY=VALUE"),
        ("--processes=2", "all of --coordinator"),
        ("--workdir=s3://bucket/run", "gs://BUCKET/PATH"),
        ("--config.train.batch_size=12", "between 8 devices"),
        ("--config.data.source=.", "no images"),
        ("--config.data.source=nowhere", "does not exist"),
        ("--config.data.crop=29", "larger than data.size"),
        ("--config.data.mean=1,2", "one value"),
        ("--config.model.name=vgg", "resnet101"),
        ("--config.model.name=alexnet", "67 px or more"),
        ("--config.method.weights.conv9=1", "conv1, conv2, conv3"),
        ("--config.method.weights.fc=-1", "0 or more"),
        ("--config.method.views=1", "needs two views"),
        ("--config.optimizer.name=lion", "adam, ranger, sgd"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(
    flags, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(["train", "--config=rccnn", flags]) == 1
    out, err = capsys.readouterr()
    assert (out, len(err.splitlines())) == ("", 1)
    assert message in err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--config=rccnn:imagenet --detect-cluster --workdir=gs://b/run", 0),
        ("--config=lenses:imagenet --config.train.batch_size=3", 0),
        ("--config=lenses:mnist", 0),
        ("--config=rccnn:imagenet --config.method.weights.conv9=1", 1),
        ("--config=lenses:imagenet --config.method.loss=l2", 1),
        ("--config=lenses --config.host.name=small", 1),
    ],
)
def test_a_check_needs_no_data_and_starts_nothing(flags, status, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jax.distributed.initialize", None)
    monkeypatch.setattr("rcjax.core.paths._bucket", None)
    assert main(["train", "--check", *flags.split()]) == status
    assert list(tmp_path.iterdir()) == []
