"""`predict` and `embed` in two real processes, which meet over loopback, against one process."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from rcjax.cli import main
from tests.detectors import blocks
from tests.helpers import ROOT, scenes, write_pictures
from tests.ports import free_port

STORED = ROOT / "tests/stored"


def in_two_processes(*arguments, only_second=()):
    """Their exit statuses, and their logs."""
    command = [sys.executable, "-c", "import sys, rcjax.cli; sys.exit(rcjax.cli.main())"]
    flags = [f"--coordinator=127.0.0.1:{free_port()}", "--processes=2"]
    options = {"env": os.environ | {"JAX_NUM_CPU_DEVICES": "2"}, "text": True}
    running = [
        subprocess.Popen(
            [*command, *arguments, *own, *flags, f"--process-id={n}", f"--local-device-ids={n}"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            **options,
        )
        for n, own in enumerate([(), only_second])
    ]
    try:
        logs = [process.communicate(timeout=300)[1] for process in running]
    finally:
        for process in running:
            process.kill()
    return [process.returncode for process in running], logs


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three rounds, of which one process has nothing readable in the last."""
    folder = write_pictures(tmp_path_factory.mktemp("shared") / "photos", scenes(130))
    for number in (5, 63, 64, 129):
        (folder / f"{number:03}.png").write_bytes(b"cut")
    return folder


@pytest.mark.slow
def test_predict_writes_what_one_process_would(folder, tmp_path):
    arguments = "predict", str(STORED / "repair-7"), str(folder)
    statuses, logs = in_two_processes(*arguments, f"--out={tmp_path}/two.csv")
    assert statuses == [main([*arguments, f"--out={tmp_path}/one.csv"])] * 2 == [1, 1], logs
    one, two = ((tmp_path / f"{x}.csv").read_text().splitlines() for x in ("one", "two"))
    assert one == two and len(one) == 127
    assert ["064.png" in log for log in logs] == [True, False]  # Each reads only its own.
    assert all("4 of 130 images can't be read" in log for log in logs)


@pytest.mark.slow
def test_embed_writes_what_one_process_would(folder, tmp_path):
    arguments = "embed", str(STORED / "import-onnx-3"), str(folder)
    _, logs = in_two_processes(*arguments, f"--out={tmp_path}/two.npz")
    main([*arguments, f"--out={tmp_path}/one.npz"])
    assert "Wrote 126 vectors" in logs[0], logs
    np.testing.assert_equal(*(dict(np.load(tmp_path / f"{x}.npz")) for x in ("one", "two")))


@pytest.mark.slow
def test_a_detector_finds_the_same_boxes(tmp_path):
    photos = write_pictures(tmp_path / "photos", blocks(5)[0])
    arguments = "predict", str(STORED / "repair-6"), str(photos)
    statuses, logs = in_two_processes(*arguments, f"--out={tmp_path}/two.json")
    assert statuses == [main([*arguments, f"--out={tmp_path}/one.json"])] * 2 == [0, 0], logs
    one, two = (json.loads((tmp_path / f"{x}.json").read_text()) for x in ("one", "two"))
    assert one == two and one["annotations"]


@pytest.mark.slow
def test_processes_that_see_different_files_write_nothing(folder, tmp_path):
    arguments = "predict", f"--out={tmp_path}/labels.csv", STORED / "workdir-1", folder / "000.png"
    statuses, logs = in_two_processes(*arguments, only_second=[folder / "001.png"])
    assert statuses == [1, 1] and all("see different images" in log for log in logs), logs
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_several_processes_print_no_table(folder):
    statuses, logs = in_two_processes("predict", STORED / "workdir-1", folder)
    assert statuses == [1, 1] and all("need --out" in log for log in logs), logs


def test_gpus_are_named_only_for_one_of_several_processes(folder, capsys):
    assert main(["predict", "model", str(folder), "--local-device-ids=0,1"]) == 1
    assert "CUDA_VISIBLE_DEVICES" in capsys.readouterr().err
