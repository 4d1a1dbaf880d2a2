import resource
import shutil
from contextlib import closing

import numpy as np
import pytest

from rcjax import RcjaxError
from rcjax.training.checkpoints import Checkpoints, load_variables, restore, saved_steps
from rcjax.training.step import TrainState
from tests.helpers import assert_trees_equal


def state(step, size=1000):
    weights, momentum = np.random.default_rng(step).random((2, size), np.float32)
    return TrainState(np.int32(step), {"params": {"w": weights}}, (momentum,))


@pytest.fixture
def folder(tmp_path):
    with closing(Checkpoints(tmp_path / "checkpoints")) as checkpoints:
        for step in (1, 2):
            checkpoints.save(state(step), {"note": step})
    return tmp_path / "checkpoints"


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


def test_with_none_sound_nothing_moves(folder):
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
