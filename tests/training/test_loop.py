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
from rcjax.training.profiling import traced
from tests.helpers import ROOT, TINY, read_metrics, tiny_config, tiny_flags, write_classes


@pytest.fixture
def compiled():
    names = []

    def record(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield names
    jax.monitoring.unregister_event_duration_listener(record)


LENSES = {
    "host.model": str(ROOT / "tests/stored/host"),
    "method.k": 1,
    "method.groups": 2,
    "train.steps": 12,
    "train.batch_size": 8,
    "train.eval_every": 4,
}


@pytest.mark.parametrize(
    ("recipe", "settings", "programs"),
    [
        ("rccnn", TINY, ["step", "score"]),
        pytest.param("lenses", LENSES, ["fill", "step", "lensed", "host"], marks=pytest.mark.slow),
    ],
    ids=["rccnn", "lenses"],
)
def test_each_function_compiles_once_though_the_last_batch_is_short(
    recipe, settings, programs, compiled, tmp_path
):
    for split in ("train", "test"):
        write_classes(tmp_path / "data" / split, {"blue": 7, "green": 6, "red": 6})
    rcjax.train_and_evaluate(
        tiny_config(tmp_path / "data", recipe, base=settings), tmp_path / "run"
    )
    assert compiled.count("jit(init)") == 1
    during = list(compiled)
    jax.pmap(lambda x: x)(np.zeros(1))  # JAX gives every pmap the same name, and this finds it.
    assert during.count(compiled[-1]) == len(programs), during


def test_predicting_compiles_once_for_one_image_one_batch_and_any_more(trained, compiled):
    model = rcjax.load(trained)
    compiled.clear()
    for count in (1, 2, 9, 16, 19, 32, 300, 1):
        model.predict(np.zeros((count, 9, 9, 3), np.uint8))
    assert len(compiled) == 3, compiled


def test_a_line_is_logged_once_the_next_step_is_queued_and_profiling_changes_none(
    photos, trained, tmp_path, monkeypatch
):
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
    flags = [*tiny_flags(photos), f"--workdir={tmp_path}"]
    assert main(["train", "--config=rccnn", "--profile", *flags]) == 0
    assert logged_at == {5: 6, 10: 10, 15: 16, 20: 20, 25: 26, 30: 30}  # Each tenth is saved.
    assert read_metrics(tmp_path) == read_metrics(trained)
    assert has_a_trace(tmp_path)


def has_a_trace(workdir):
    (trace,) = workdir.glob("tensorboard/plugins/profile/*/perfetto_trace.json.gz")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    return any("hlo_op" in event.get("args", {}) for event in events)


def test_a_run_of_a_few_steps_is_traced_too(tmp_path):
    step = jax.jit(lambda x: 2 * x)
    assert [int(step(x)) for x in traced(iter(range(4)), tmp_path)] == [0, 2, 4, 6]
    assert has_a_trace(tmp_path)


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
