import os
import threading

import numpy as np
import pytest

from rcjax import RcjaxError
from rcjax.data.dataset import Dataset
from rcjax.data.images import BrokenImageError
from rcjax.data.loader import Loader
from rcjax.data.preprocessing import Preprocessing
from tests.helpers import assert_trees_equal


def loader(size, batch_size, broken=(), reads=None):
    def read(i):
        if reads is not None:
            reads.append(i)
        if i in broken:
            raise BrokenImageError(f"{i}.jpg", "damaged")
        return np.full((2, 2, 1), i % 256, np.uint8), i

    return Loader(Dataset(size, read), Preprocessing(2, 2, (0,), (1,)), batch_size)


@pytest.mark.parametrize("size", [1, 8, 13])
def test_in_order_gives_each_example_once_in_batches_of_one_shape(size):
    batches = list(loader(size, 8).in_order())
    assert {batch.image.shape for batch in batches} == {(8, 2, 2, 1)}
    assert np.concatenate([b.label[b.mask] for b in batches]).tolist() == list(range(size))


def test_each_epoch_is_a_new_permutation():
    first, second = np.concatenate([b.index for b in loader(30, 4).shuffled(0, 0, 15)]).reshape(
        2, -1
    )
    assert sorted(first) == sorted(second) == list(range(30))
    assert first.tolist() != second.tolist()


def test_a_batch_depends_only_on_the_seed_and_the_step():
    whole = list(loader(13, 4, broken={5}).shuffled(1, 0, 9))
    assert_trees_equal(list(loader(13, 4, broken={5}).shuffled(1, 6, 9)), whole[6:])
    assert next(loader(13, 4).shuffled(2, 0, 1)).index.tolist() != whole[0].index.tolist()


def test_reading_is_streamed():
    reads = []
    next(loader(1_000_000, 4, reads=reads).shuffled(0, 100_000, 200_000))
    assert len(reads) < 200


def test_a_broken_image_is_replaced_in_training_and_named_once(caplog):
    images = loader(6, 4, broken={2, 3})
    for batch in images.shuffled(0, 0, 6):
        assert batch.mask.all()
        assert batch.image[:, 0, 0, 0].tolist() == batch.label.tolist() == batch.index.tolist()
        assert not {2, 3} & set(batch.index)
    assert images.skipped.names() == ["2.jpg", "3.jpg"]
    assert caplog.text.count("2.jpg") == 1


def test_a_broken_image_is_masked_in_evaluation():
    assert next(loader(3, 4, broken={1}).in_order()).mask.tolist() == [True, False, True, False]


def test_nothing_readable_is_an_error():
    with pytest.raises(RcjaxError, match="None of the training images"):
        list(loader(3, 2, broken={0, 1, 2}).shuffled(0, 0, 1))


def test_it_uses_the_cores_of_the_job_and_not_of_the_machine(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3, 5, 7}, raising=False)
    threads, together = set(), threading.Barrier(3, timeout=60)

    def read(index):
        threads.add(threading.get_ident())
        together.wait()
        return np.zeros((2, 2, 1), np.uint8), index

    batches = Loader(Dataset(3 * 8, read), Preprocessing(2, 2, (0,), (1,)), 1).in_order()
    assert (len(list(batches)), len(threads)) == (3 * 8, 3)
