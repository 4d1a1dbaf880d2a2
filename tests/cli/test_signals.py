import gc
import signal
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


def test_sigterm_leaves_no_scratch_file(tmp_path, monkeypatch):
    def run(arguments):
        with writing(tmp_path / "labels.csv", "predict"):
            assert callable(signal.getsignal(signal.SIGTERM))
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(predict, "run", run)
    assert main(["predict", "model", "photos"]) == 143
    assert not list(tmp_path.iterdir()) and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
