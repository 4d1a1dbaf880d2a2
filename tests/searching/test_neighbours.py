import numpy as np
import pytest
from scipy.spatial.distance import cdist

from rcjax.searching import neighbours


@pytest.mark.parametrize("seed", range(6))
def test_the_result_is_that_of_sorting_every_distance(seed, monkeypatch):
    monkeypatch.setattr(neighbours, "_BLOCK", 7)
    rng = np.random.default_rng(seed)
    gallery, queries = (rng.random((rng.integers(1, 60), 5), np.float32) for _ in range(2))
    top = int(rng.integers(1, 30))
    roots = (np.sqrt(x / x.sum(1, keepdims=True, dtype=float)) for x in (queries, gallery))
    expected = cdist(*roots)
    index, distances = neighbours.nearest(queries, np.array_split(gallery, 3), top)
    np.testing.assert_array_equal(index, expected.argsort(axis=1)[:, :top])
    np.testing.assert_allclose(distances, np.sort(expected, axis=1)[:, :top], atol=1e-7)


def test_a_copy_comes_before_a_near_duplicate_and_a_blank_is_one_away():
    query = np.random.default_rng(0).random((1, 256), np.float32)
    gallery = np.r_[0 * query, query + 1e-5, query]
    index, distances = neighbours.nearest(query, [gallery], 3)
    assert index.tolist() == [[2, 1, 0]]
    assert distances[0] == pytest.approx([0, 0, 1], abs=1e-4) and distances[0, 0] < 1e-7
