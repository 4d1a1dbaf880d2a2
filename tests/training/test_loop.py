"""What keeps the loop quick, checked by counting and by order, not by the clock."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import rcjax
from rcjax.cli import main
from rcjax.training import loop
from rcjax.training.metrics import MetricWriter
from tests.helpers import read_metrics, tiny_config, tiny_flags, write_shapes
from tests.papers.feature_lenses.test_recipe import tiny as tiny_lenses


@pytest.fixture
def compiled():
    names = []

    def record(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield names
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.mark.parametrize(
    ("config", "functions"),
    [
        (tiny_config, ["init", "step", "score"]),
        pytest.param(
            lambda source: tiny_lenses(source, host__steps=4, train__steps=12, train__eval_every=4),
            ["host's init", "step", "score", "lenses' init", "fill", "step", "model", "host"],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["rccnn", "lenses"],
)
def test_each_function_compiles_once_though_the_last_batch_is_short(
    config, functions, compiled, tmp_path
):
    shapes = write_shapes(tmp_path / "shapes.npz")  # 23 test images.
    rcjax.train_and_evaluate(config(shapes), tmp_path / "first")  # Compiles what runs share.
    compiled.clear()
    rcjax.train_and_evaluate(config(shapes), tmp_path / "second")
    assert len(compiled) == len(functions), compiled


def test_predicting_compiles_once_for_any_number_of_images(trained, compiled):
    model = rcjax.load(trained)
    compiled.clear()
    for count in (1, 19, 32):
        model.predict(np.zeros((count, 9, 9, 3), np.uint8))
    assert len(compiled) == 1, compiled


def test_a_line_is_logged_once_the_next_step_is_queued(photos, tmp_path, monkeypatch):
    queued, logged_at = [], {}
    make_step, write = loop.make_step, MetricWriter.write

    def counting(*arguments):
        step = make_step(*arguments)
        return lambda *inputs: queued.append(1) or step(*inputs)

    def noting(writer, step, scalars):
        logged_at[step] = len(queued)
        write(writer, step, scalars)

    monkeypatch.setattr(loop, "make_step", counting)
    monkeypatch.setattr(MetricWriter, "write", noting)
    rcjax.train_and_evaluate(tiny_config(photos, train__steps=16), tmp_path)
    assert logged_at == {5: 6, 10: 10, 15: 16, 16: 16}  # 10 and 16 are evaluated and saved.


@pytest.mark.parametrize("steps", [4, 30])
@pytest.mark.slow
def test_profile_writes_a_trace_and_changes_no_result(photos, trained, tmp_path, steps):
    flags = [*tiny_flags(photos), f"--config.train.steps={steps}", f"--workdir={tmp_path}"]
    assert main(["train", "--config=rccnn", "--profile", *flags]) == 0
    (trace,) = tmp_path.glob("tensorboard/plugins/profile/*/perfetto_trace.json.gz")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    assert any("hlo_op" in event.get("args", {}) for event in events)
    if steps == 30:
        assert read_metrics(tmp_path) == read_metrics(trained)


@pytest.mark.slow
def test_the_second_start_finds_its_program_compiled(trained, photos, tmp_path):
    environment = {key: value for key, value in os.environ.items() if "CACHE" not in key} | {
        "HOME": str(tmp_path),
        "JAX_LOG_COMPILES": "1",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [Path(sys.executable).with_name("rcjax"), "predict", trained, photos / "red"]
    first, second = (
        subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    hit = "Persistent compilation cache hit for 'jit_run'"
    assert hit not in first.stderr
    assert hit in second.stderr
    assert first.stdout == second.stdout
