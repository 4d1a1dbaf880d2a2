import jax
import numpy as np
import pytest

from rcjax.data.dataset import Dataset
from rcjax.data.images import BrokenImageError
from rcjax.data.loader import Loader
from rcjax.data.preprocessing import Preprocessing
from rcjax.training.cache import feed
from rcjax.training.step import Method

NEEDED = 24 * 4  # Three batches of eight float32 values.


def seen_by_the_loss(budget, start=0):
    reads = []

    def read(i):
        reads.append(i)
        if i == 4:
            raise BrokenImageError("4.jpg", "damaged")
        return np.full((1, 1, 1), i, np.uint8), 0

    method, stream = feed(
        Method(None, lambda variables, frozen, encoded, key: encoded, None),
        lambda frozen, batch: frozen["scale"] * batch.image[:, 0, 0, 0],
        frozen := {"scale": np.float32(0.5)},
        Loader(Dataset(19, read), Preprocessing(1, 1, (0,), (1,)), 8),
        seed=3,
        steps=12,
        budget=budget,
    )
    seen = [method.loss({}, frozen, batch, jax.random.key(0)) for batch in stream(start, 12)]
    return np.array(seen), len(reads)


@pytest.mark.parametrize("start", [0, 5])
def test_the_cache_changes_nothing_but_the_number_of_reads(start):
    cached, few = seen_by_the_loss(NEEDED, start)
    uncached, many = seen_by_the_loss(NEEDED - 1, start)
    np.testing.assert_array_equal(cached, uncached)
    assert few < 30 < many
