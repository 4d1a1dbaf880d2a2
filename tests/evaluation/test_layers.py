import numpy as np
import pytest

from rcjax.evaluation.layers import InvarianceScore


def score(activations):
    parts = [{"layer": part} for part in np.array_split(activations, 7)]
    firing = InvarianceScore(parts, len(activations), {"angle": [1, 2]})
    for part in parts:
        firing.add(part)
    return firing.scores()["angle"]["layer"]


def test_the_streamed_score_is_that_of_a_loop_over_units():
    rng = np.random.default_rng(0)
    activations = rng.normal(size=(500, 1, 20)) + 0.5 * rng.normal(size=(500, 3, 20))

    def unit_score(x):
        threshold = np.sort(x[:, 0])[-6:-4].mean()
        fires = x[:, 0] > threshold
        return (x[fires, 1:] > threshold).mean() / fires.mean()

    units = [max(unit_score(x), unit_score(-x)) for x in np.moveaxis(activations, -1, 0)]
    assert score(activations) == pytest.approx(np.mean(sorted(units)[-4:]))


def test_an_invariant_unit_scores_100_and_a_dead_one_1():
    assert score(np.random.default_rng(0).normal(size=(300, 1, 5)).repeat(3, 1)) == pytest.approx(
        100
    )
    assert score(np.zeros((300, 3, 5))) == 1
