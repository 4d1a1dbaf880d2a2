import multiprocessing
import os
import shutil
import signal
import subprocess
import sys

import jax
import pytest

from rcjax import RcjaxError
from rcjax.cli import main
from rcjax.core.environment import WORKERS
from rcjax.data import workers
from rcjax.data.loader import Loader
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.sources import open_source
from tests.helpers import assert_trees_equal


def loader(folder):
    dataset = open_source(str(folder), exif=True).train
    return Loader(dataset, Preprocessing(8, 8, (0,) * 3, (1,) * 3), 5)


@pytest.mark.slow
def test_workers_give_each_step_its_batch_and_outlast_a_stop_signal(photos, tmp_path, monkeypatch):
    folder = shutil.copytree(photos, tmp_path / "photos")
    (folder / "red/00.png").write_bytes(b"damaged")
    expected = list(loader(folder).shuffled(3, 0, 40))[3:]
    monkeypatch.setenv(WORKERS, "2")
    images, others = loader(folder), set(multiprocessing.active_children())
    batches = images.shuffled(3, 3, 40)
    found = [next(batches), next(batches)]
    started = set(multiprocessing.active_children()) - others
    assert len(started) == 2
    for worker in started:
        os.kill(worker.pid, signal.SIGTERM)
    assert_trees_equal([*found, *batches], expected)
    assert images.skipped.names() == [str(folder / "red/00.png")]
    assert not any(worker.is_alive() for worker in started)


TAKES_EVERY_BATCH = """
import gc, grain, numpy, time
from rcjax.data.workers import read_ahead
gc.disable()
batches = read_ahead(grain.MapDataset.range(4).map(numpy.atleast_1d), 2)
print([int(next(batches)[0]) for _ in range(4)])
batches.close()
time.sleep(1)  # As a run goes on to its scoring. Grain frees memory in a thread.
"""


@pytest.mark.slow
def test_workers_leave_no_shared_memory_behind():
    done = subprocess.run([sys.executable, "-c", TAKES_EVERY_BATCH], capture_output=True, text=True)
    assert done.stdout.strip() == "[0, 1, 2, 3]"
    assert "leaked" not in done.stderr


@pytest.mark.parametrize("check", [[], ["--check"]])
def test_too_many_workers_are_refused_before_a_workdir_is_made(check, tmp_path, capsys):
    flags = ["--config=rccnn", f"--workdir={tmp_path / 'run'}", "--workers=99999", *check]
    assert main(["train", *flags]) == 1
    assert "Use at most" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("asked", "backend", "cores", "gigabytes", "decodes", "expected"),
    [
        ("", "tpu", 96, 100, True, 0),
        ("auto", "tpu", 96, 100, True, 32),
        ("auto", "gpu", 16, 100, True, 8),
        ("auto", "gpu", 16, 1, True, 5),
        ("auto", "gpu", 16, 0.064, True, 0),
        ("auto", "gpu", 16, 100, False, 0),
        ("auto", "gpu", 4, 100, True, 0),
        ("auto", "cpu", 96, 100, True, 0),
        ("3", "cpu", 2, 100, False, 3),
        ("3", "gpu", 16, 0.064, True, "no room"),
        ("1000", "gpu", 16, 1e6, True, "too many"),
        ("-1", "gpu", 16, 100, True, "auto, 0 or more"),
    ],
)
def test_workers_start_only_where_they_help_and_fit(
    asked, backend, cores, gigabytes, decodes, expected, monkeypatch
):
    monkeypatch.setenv(WORKERS, asked)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(workers, "cores", lambda: cores)
    monkeypatch.setattr(workers, "_free_shared_memory", lambda: gigabytes * 1e9)
    if isinstance(expected, str):
        with pytest.raises(RcjaxError, match=expected):
            workers.worker_count(50_000_000, decodes=decodes)
    else:
        assert workers.worker_count(50_000_000, decodes=decodes) == expected
