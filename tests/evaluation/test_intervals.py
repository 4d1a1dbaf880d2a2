import numpy as np
import pytest

from rcjax.evaluation.intervals import difference, interval


def test_wilsons_interval_has_its_closed_form_at_the_edge():
    assert interval(np.zeros(20, bool)) == pytest.approx([0, 1.96**2 / (20 + 1.96**2)], abs=1e-4)


@pytest.mark.parametrize(("lost", "gained"), [(0.02, 0.3), (0.05, 0.05), (0.2, 0.1)])
def test_a_paired_interval_covers_the_truth_95_times_in_100(lost, gained):
    draws = np.random.default_rng(0).random((400, 200))
    pairs = zip(
        (draws < lost) | (draws > 0.6),
        (draws >= lost) & (draws < lost + gained) | (draws > 0.6),
        strict=True,
    )
    bounds = np.array([difference(*pair)["interval"] for pair in pairs])
    covered = (bounds[:, 0] <= gained - lost) & (gained - lost <= bounds[:, 1])
    assert covered.mean() == pytest.approx(0.95, abs=0.03)
