"""Two real processes, which meet over loopback, against this one with its eight devices."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from rcjax.cli import main
from rcjax.training.checkpoints import load_variables, saved_steps
from tests.helpers import (
    ROOT,
    TINY,
    assert_trees_close,
    read_metrics,
    tiny_flags,
    write_classes,
)
from tests.ports import free_port

pytestmark = pytest.mark.slow

# Unlike Adam, SGD doesn't magnify the rounding that depends on how a sum is shared out.
SGD = {"optimizer.name": "sgd", "optimizer.learning_rate": 0.002}
RCCNN = TINY | SGD | {"train.steps": 100, "train.eval_every": 100, "eval.distortions": "RTS"}
LENSES = SGD | {
    "host.model": ROOT / "tests/stored/host",
    "method.k": 1,
    "method.groups": 2,
    "train.steps": 12,
    "train.batch_size": 8,
}


@contextlib.contextmanager
def launched(flags, workdir, only_second=()):
    command = [sys.executable, "-m", "rcjax.main", *flags, f"--workdir={workdir}"]
    command += [f"--coordinator=127.0.0.1:{free_port()}", "--processes=2"]
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    running = []
    try:
        for own in (["--process-id=0"], ["--process-id=1", *only_second]):
            running.append(subprocess.Popen(command + own, env=env, text=True, **pipes))
        yield running
    finally:
        for process in running:
            process.kill()


def logs_of(running):
    return [process.communicate(timeout=300)[1] for process in running]


def finish(flags, workdir):
    with launched(flags, workdir) as running:
        logs = logs_of(running)
    assert [process.returncode for process in running] == [0, 0], "\n".join(logs)
    return logs


def wait_for_a_checkpoint(workdir, running):
    before = saved_steps(workdir / "checkpoints")[-1:]
    while saved_steps(workdir / "checkpoints")[-1:] == before:
        assert all(process.poll() is None for process in running), logs_of(running)
        time.sleep(0.01)


def assert_same_run(a, b):
    assert_trees_close(*(load_variables(run / "checkpoints") for run in (a, b)), 1e-4)
    assert_trees_close(read_metrics(a), read_metrics(b), 1e-4)
    first, second = (json.loads((run / "results.json").read_text()) for run in (a, b))
    for key in ("split", "skipped_images"):
        assert first.pop(key) == second.pop(key)
    assert_trees_close(first, second, 1e-4)


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    """Of 11 test images, one is broken, and the last batch leaves a process with padding alone."""
    data = tmp_path_factory.mktemp("data")
    write_classes(data / "train", {"blue": 12, "green": 12, "red": 12})
    write_classes(data / "test", {"blue": 4, "green": 4, "red": 3})
    (data / "test/green/02.png").write_bytes(b"cut")
    return ["--config=rccnn", *tiny_flags(data, RCCNN)]


def finish_alone(flags, workdir):
    assert main(["train", *flags, f"--workdir={workdir}"]) == 0
    return workdir


def test_two_processes_survive_sigterm_and_a_death_and_train_as_one_does(flags, tmp_path):
    with launched(flags, run := tmp_path / "run [1]") as running:
        wait_for_a_checkpoint(run, running)
        running[1].terminate()
        steps = [re.findall(r"Stopping at step (\d+)", log) for log in logs_of(running)]
    assert [process.returncode for process in running] == [143, 143]
    assert steps == [[str(saved_steps(run / "checkpoints")[-1])]] * 2

    with launched(flags, run) as running:
        wait_for_a_checkpoint(run, running)
        running[1].kill()
        log, _ = logs_of(running)
    assert running[0].returncode and re.search("Lost contact|another task died", log), log
    stopped = shutil.copytree(run, tmp_path / "stopped")

    logs = finish(flags, run)
    assert "Resuming" in logs[0]
    assert ["green/02.png" in log for log in logs] == [False, True]  # Each reads its own rows.
    assert json.loads((run / "results.json").read_text())["examples"] == 10
    assert len(list((run / "tensorboard").iterdir())) == 3  # One for each start.
    assert_same_run(run, alone := finish_alone(flags, tmp_path / "alone"))
    assert_same_run(finish_alone(flags, stopped), alone)


def test_two_processes_train_lenses_as_one_does(photos, tmp_path):
    flags = ["--config=lenses", *tiny_flags(photos, LENSES)]
    assert "features are cached" in finish(flags, tmp_path / "two")[1]
    assert_same_run(tmp_path / "two", finish_alone(flags, tmp_path / "one"))


def test_processes_that_were_started_differently_all_say_so(flags, tmp_path):
    with launched(flags, tmp_path / "run", only_second=["--config.seed=1"]) as running:
        assert all("differ in seed" in log for log in logs_of(running))
    assert [process.returncode for process in running] == [1, 1]
    assert list(tmp_path.iterdir()) == []
