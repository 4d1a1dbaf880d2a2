import os
import subprocess
import sys
import time

import pytest

from rcjax.core.storage import replacing

WRITER = """
import pathlib, sys
from rcjax.core.storage import replacing
with replacing(pathlib.Path(sys.argv[1])) as scratch:
    scratch.write_text("theirs")
    print(flush=True)
    sys.stdin.read()
"""


def write(path):
    with replacing(path) as scratch:
        scratch.write_text("ours")


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture
def writer(tmp_path):
    """Another process, halfway through a write."""
    command = [sys.executable, "-c", WRITER, tmp_path / "a"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


def test_the_next_write_removes_what_a_kill_left(tmp_path, writer):
    writer.kill()
    writer.wait()
    assert len(list(tmp_path.glob(".*.partial"))) == 1
    write(tmp_path / "b")
    assert contents(tmp_path) == {"b": "ours"}


def test_a_live_writers_file_is_left_however_old(tmp_path, writer):
    (scratch,) = tmp_path.iterdir()
    os.utime(scratch, (0, 0))
    with replacing(tmp_path / "b") as ours:
        ours.write_text("ours")
        write(tmp_path / "c")
    writer.communicate()
    assert contents(tmp_path) == {"a": "theirs", "b": "ours", "c": "ours"}


def test_the_users_files_stay_and_another_machines_wait_a_day(tmp_path):
    days = {"notes.partial": 9, ".rcjax-notes.partial": 9, f".rcjax-{'0' * 32}.partial": 0.9}
    for name, age in (days | {f".rcjax-{'1' * 32}.partial": 1.1}).items():
        (tmp_path / name).write_text("half")
        os.utime(tmp_path / name, (0, time.time() - age * 86_400))
    write(tmp_path / "b")
    assert set(contents(tmp_path)) == {"b", *days}
