import gc
import os
import signal
import subprocess
import sys
import time

import pytest

from rcjax.cli import main, predict
from rcjax.core.outputs import writing


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_during_garbage_collection_still_stops_the_command(monkeypatch, capsys):
    def interrupted(phase, info):
        gc.callbacks.remove(interrupted)
        raise KeyboardInterrupt

    def run(arguments):
        gc.callbacks.append(interrupted)
        gc.collect()
        for _ in range(1000):
            time.sleep(0.01)
        return 0

    monkeypatch.setattr(predict, "run", run)
    assert main(["predict", "model", "photos"]) == 130
    assert capsys.readouterr().err == "rcjax: interrupted.\n"


def test_a_reader_that_leaves_early_is_no_error(trained, photos):
    reading, writing = os.pipe()
    os.close(reading)
    program = "import sys, rcjax.cli; sys.exit(rcjax.cli.main())"
    command = [sys.executable, "-c", program, "predict", trained, photos]
    ended = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert ended.returncode == 141
    assert "Broken pipe" not in ended.stderr


def test_sigterm_leaves_no_scratch_file(tmp_path, monkeypatch):
    def run(arguments):
        with writing(tmp_path / "labels.csv", "predict"):
            assert callable(signal.getsignal(signal.SIGTERM))
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(predict, "run", run)
    assert main(["predict", "model", "photos"]) == 143
    assert not list(tmp_path.iterdir()) and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
