"""A real process prints a name, with its streams as a shell can leave them."""

import os
import re
import subprocess
import sys

import pytest

from rcjax.cli import main

PROGRAM = """
import logging, pathlib, sys
from rcjax.cli import main, output, predict

def run(arguments):
    logging.getLogger("rcjax").warning("猫")
    with open("other", "w"):
        print("猫") if arguments.model == "table" else None
        with output.csv_writer(arguments.out and pathlib.Path(arguments.out), bool) as writer:
            writer.writerow(["猫"])
    return 0

predict.run = run
sys.exit(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full.")
@pytest.mark.parametrize(
    ("words", "status", "out", "error"),
    [
        ("csv x", 0, "猫\r\n", ""),
        ("table x --out a.csv", 0, "\\u732b\n", ""),
        ("table x --out a.csv >&- 2>&-", 0, "", ""),
        ("csv x >/dev/full", 1, "", "No space left"),
        ("csv x 2>/dev/full", 1, "", ""),
    ],
)
def test_no_stream_causes_a_traceback(words, status, out, error, tmp_path):
    command = ["sh", "-c", f'"$0" -c "$1" predict {words}', sys.executable, PROGRAM]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    ended = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True)
    assert (ended.returncode, ended.stdout.decode()) == (status, out)
    assert error in ended.stderr.decode() and not re.search(b"Traceback|Exception", ended.stderr)


@pytest.mark.parametrize(("out", "error"), [("new/", "is a folder"), ("", "A path is empty")])
def test_a_name_that_is_no_files_is_refused(out, error, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["search", "model", "gallery", "photos", "--out", out])
    assert error in capsys.readouterr().err


def test_a_reader_that_leaves_early_is_no_error(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-c", PROGRAM, "predict", "csv", "x"]
    ended = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, cwd=tmp_path)
    os.close(writing)
    assert ended.returncode == 141 and b"Broken pipe" not in ended.stderr
