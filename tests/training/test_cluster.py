"""Real processes, which meet over loopback."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from rcjax.training.checkpoints import load_variables, saved_steps
from tests.helpers import (
    TINY,
    assert_trees_close,
    read_metrics,
    tiny_flags,
    write_classes,
    write_shapes,
)
from tests.ports import free_port

pytestmark = pytest.mark.slow

# Unlike Adam, SGD doesn't magnify the rounding that depends on how a sum is shared out.
SGD = {"optimizer.name": "sgd", "optimizer.learning_rate": 0.002}
RCCNN = TINY | SGD | {"train.steps": 200, "train.eval_every": 100}
LENSES = SGD | {
    "host.width": 4,
    "host.size": 17,
    "host.steps": 2,
    "host.batch_size": 16,
    "host.learning_rate": 1e-6,
    "method.k": 1,
    "method.groups": 2,
    "train.steps": 12,
    "train.batch_size": 12,
}


@contextlib.contextmanager
def launched(flags, workdir, *, processes, devices, only_last=()):
    address = f"127.0.0.1:{free_port()}"
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    running = []
    try:
        for i in range(processes):
            command = [sys.executable, "-m", "rcjax.main", *flags, f"--workdir={workdir}"]
            if processes > 1:
                command += [f"--coordinator={address}", f"--processes={processes}"]
                command += [f"--process-id={i}", *(only_last if i == processes - 1 else ())]
            pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
            running.append(subprocess.Popen(command, env=env, text=True, **pipes))
        yield running
    finally:
        for process in running:
            process.kill()


def logs_of(running):
    return [process.communicate(timeout=300)[1] for process in running]


def finish(flags, workdir, **layout):
    with launched(flags, workdir, **layout) as running:
        logs = logs_of(running)
    assert [process.returncode for process in running] == [0] * len(logs), "\n".join(logs)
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


@pytest.fixture(scope="module")
def alone(flags, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("alone")
    finish(flags, workdir, processes=1, devices=4)
    return workdir


def test_two_processes_train_rccnn_as_one_does(flags, alone, tmp_path):
    logs = finish(flags, run := tmp_path / "run [1]", processes=2, devices=2)
    assert_same_run(run, alone)
    assert json.loads((run / "results.json").read_text())["examples"] == 10
    assert ["green/02.png" in log for log in logs] == [False, True]  # Each reads its own rows.
    assert len(list((run / "tensorboard").iterdir())) == 1


def test_two_processes_train_lenses_and_their_host_as_one_does(tmp_path):
    flags = ["--config=lenses", *tiny_flags(write_shapes(tmp_path / "shapes.npz"), LENSES)]
    logs = finish(flags, tmp_path / "two", processes=2, devices=2)
    assert "features are cached" in logs[1]
    # Adam trains the host, so only the very same one gives comparable lenses.
    shutil.copytree(tmp_path / "two/host", tmp_path / "one/host")
    finish(flags, tmp_path / "one", processes=1, devices=4)
    assert_same_run(tmp_path / "two", tmp_path / "one")


def test_a_run_survives_sigterm_and_a_death_and_ends_on_fewer_processes(flags, alone, tmp_path):
    with launched(flags, tmp_path, processes=2, devices=2) as running:
        wait_for_a_checkpoint(tmp_path, running)
        running[1].terminate()
        steps = [re.findall(r"Stopping at step (\d+)", log) for log in logs_of(running)]
    assert [process.returncode for process in running] == [143, 143]
    assert steps == [[str(saved_steps(tmp_path / "checkpoints")[-1])]] * 2

    with launched(flags, tmp_path, processes=2, devices=2) as running:
        wait_for_a_checkpoint(tmp_path, running)
        running[1].kill()
        log, _ = logs_of(running)
    assert running[0].returncode and re.search("Lost contact|another task died", log), log

    assert "Resuming" in finish(flags, tmp_path, processes=1, devices=4)[0]
    assert_same_run(tmp_path, alone)


def test_processes_that_were_started_differently_all_say_so(flags, tmp_path):
    layout = {"processes": 2, "devices": 1, "only_last": ["--config.seed=1"]}
    with launched(flags, tmp_path / "run", **layout) as running:
        assert all("differ in seed" in log for log in logs_of(running))
    assert [process.returncode for process in running] == [1, 1]
    assert list(tmp_path.iterdir()) == []
