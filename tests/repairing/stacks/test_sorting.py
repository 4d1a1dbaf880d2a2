import numpy as np
import pytest

from rcjax.repairing.scores import Score
from rcjax.repairing.stacks.building import Built
from rcjax.repairing.stacks.sorting import Samples, fit_sorter


def sorted_by(distance, on_clean):
    """The shares of new clean and changed pictures that get the stack."""
    rng = np.random.default_rng(0)

    def pictures(count):
        kind = np.arange(count) % 2 - 1
        seen = rng.normal(size=(count, 1, 2)) + distance * (kind == 0)[:, None, None]
        return np.float32(seen), kind

    samples = Samples(*pictures(3000), np.arange(3000) < 1000)
    built = Built(None, Score(0.9, 0.1), on_clean)
    sorter, _ = fit_sorter(samples, {0: (Score(0.4, 2.0), built)}, seed=0)
    seen, kind = pictures(3000)
    choice = np.asarray(sorter.choose(seen))
    return choice[kind < 0].mean(), choice[kind == 0].mean()


@pytest.mark.parametrize(
    ("distance", "on_clean", "most_clean", "least_changed"),
    [
        (6, Score(0, 5), 0.01, 0.99),
        (1, Score(0, 2), 0.025, 0.05),  # Hard to tell, and ruinous to a clean picture.
        (1, Score(1, 0.01), 0.6, 0.85),  # As hard, but harmless.
    ],
)
def test_a_stack_is_used_as_boldly_as_a_false_alarm_allows(
    distance, on_clean, most_clean, least_changed
):
    clean, changed = sorted_by(distance, on_clean)
    assert clean <= most_clean and changed >= least_changed
