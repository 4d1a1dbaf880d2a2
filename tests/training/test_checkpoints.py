import errno
import json
import os
import resource
import shutil
import signal
import sys
import threading
import time
from contextlib import closing
from unittest import mock

import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp

from rcjax import RcjaxError
from rcjax.training.checkpoints import Checkpoints, load_variables, restore, saved_steps
from rcjax.training.step import TrainState
from tests.helpers import assert_trees_equal

pytestmark = pytest.mark.every_jax


def state(step, size=1000):
    weights, momentum = np.random.default_rng(step).random((2, size), np.float32)
    return TrainState(np.int32(step), {"params": {"w": weights}}, (momentum,))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "checkpoints"
    with closing(Checkpoints(folder)) as checkpoints:
        for step in (1, 2):
            checkpoints.save(state(step), {"note": step})
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "checkpoints")


def data_files(checkpoint):
    return [path for path in checkpoint.glob("variables/**/d/*") if path.stat().st_size > 2000]


def truncate(checkpoint):
    for path in data_files(checkpoint):
        path.write_bytes(path.read_bytes()[:100])


def flip_a_bit(checkpoint):
    for path in data_files(checkpoint):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)


def lose_a_part(checkpoint):
    shutil.rmtree(checkpoint / "variables")


def empty_the_metadata(checkpoint):
    (checkpoint / "_CHECKPOINT_METADATA").write_text("")


@pytest.mark.parametrize("damage", [truncate, flip_a_bit, lose_a_part, empty_the_metadata])
def test_a_damaged_checkpoint_gives_way_to_the_one_before_and_is_kept(folder, damage, caplog):
    damage(folder / "2")
    files = len(list((folder / "2").rglob("*")))
    assert_trees_equal(load_variables(folder), state(1).variables)
    assert "damaged" in caplog.text and saved_steps(folder) == [1, 2]

    restored, notes = restore(folder, like=state(0))
    assert_trees_equal(restored, state(1))
    (kept,) = folder.with_name("damaged").iterdir()
    assert (notes["note"], saved_steps(folder), len(list(kept.rglob("*")))) == (1, [1], files)


def test_with_none_intact_nothing_moves(folder):
    for step in "12":
        truncate(folder / step)
    with pytest.raises(RcjaxError, match="Every checkpoint"):
        restore(folder, like=state(0))
    assert saved_steps(folder) == [1, 2]


def test_a_save_without_room_is_explained_and_harms_no_other(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4_000_000, limits[1]))
    try:
        with pytest.raises(RcjaxError, match="disk full"), closing(Checkpoints(folder)) as saver:
            saver.save(state(3, size=2_000_000), {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved_steps(folder) == [1, 2]
    assert_trees_equal(restore(folder, like=state(0))[0], state(2))


@pytest.mark.parametrize(
    "name", ["Trip [best of] *?", os.fsdecode(b"caf\xe9"), "a\\b", "gs:", "a.__lock", "é %20#"]
)
def test_any_folder_name_holds_checkpoints(tmp_path, name):
    (tmp_path / name).mkdir()
    with closing(Checkpoints(folder := tmp_path / name / "checkpoints")) as checkpoints:
        for step in (1, 2, 3):
            checkpoints.save(state(step), {})
    assert_trees_equal(restore(folder, like=state(0))[0], state(3))
    assert saved_steps(folder) == [2, 3] and list(tmp_path.iterdir()) == [folder.parent]
    assert (folder / "3/variables/manifest.ocdbt").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="Reading /proc/self/mem gives a real EIO.")
@pytest.mark.parametrize(
    "pattern", ["_CHECKPOINT_METADATA", "*/_METADATA", "*/manifest.ocdbt", "optimizer/**/d/*"]
)
def test_a_checkpoint_that_cannot_be_read_stops_the_job_and_stays(folder, pattern):
    for file in list((folder / "2").glob(pattern)):
        file.unlink()
        file.symlink_to("/proc/self/mem")
    with pytest.raises(RcjaxError, match=r"Can't reach .*checkpoints/2"):
        restore(folder, like=state(0))
    assert saved_steps(folder) == [1, 2] and not folder.with_name("damaged").exists()


def test_a_lack_of_memory_is_not_taken_for_damage(folder, monkeypatch):
    monkeypatch.setattr(ocp, "load", mock.Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        restore(folder, like=state(0))


def test_a_checkpoint_that_only_orbax_cannot_reach_opens_from_a_copy(folder, monkeypatch):
    def load(path, real=ocp.load, **options):
        if path.startswith(str(folder)):
            raise ValueError("UNAVAILABLE: The bucket is down")
        return real(path, **options)

    monkeypatch.setattr(ocp, "load", load)
    assert_trees_equal(restore(folder, like=state(0))[0], state(2))


def test_a_folder_that_cannot_be_listed_is_not_taken_for_empty(folder, monkeypatch):
    def refuse(_):
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(RcjaxError, match="Permission denied"):
        patch.setattr(os, "scandir", refuse)
        saved_steps(folder)


def test_a_checkpoint_of_a_later_format_is_neither_read_nor_moved(folder):
    metadata = json.loads((file := folder / "2/_CHECKPOINT_METADATA").read_text())
    metadata["custom_metadata"]["format_version"] = 99
    file.write_text(json.dumps(metadata))
    with pytest.raises(RcjaxError, match="Upgrade"):
        restore(folder, like=state(0))
    assert saved_steps(folder) == [1, 2]


def test_ctrl_c_lets_a_save_finish(tmp_path, monkeypatch):
    close, finished = ocp.training.Checkpointer.close, []

    def interrupted(checkpointer):
        time.sleep(0.2)  # Until the caller waits for it.
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        finished.append(close(checkpointer))

    monkeypatch.setattr(ocp.training.Checkpointer, "close", interrupted)
    # A shell makes its background jobs ignore the signal.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), closing(Checkpoints(tmp_path / "saved")) as checkpoints:
        checkpoints.save(state(1), {})
    signal.signal(signal.SIGINT, earlier)
    assert finished and saved_steps(tmp_path / "saved") == [1]
