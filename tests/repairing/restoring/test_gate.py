import numpy as np
import pytest

from rcjax.changes.names import parse_changes
from rcjax.repairing.restoring.gate import likeliest_stack
from rcjax.repairing.restoring.gate_fitting import Case, Samples, gate_from
from rcjax.repairing.restoring.stack_fitting import ScoredStack
from rcjax.repairing.restoring.textures import slants
from rcjax.repairing.scores import Score
from rcjax.repairing.workspace import Workspace
from tests.helpers import leaves


def shares_gated(distance, on_clean):
    """The shares of new clean and changed pictures that get the stack."""
    rng, label = np.random.default_rng(0), np.arange(3000) % 2

    def textures():
        return np.float32(rng.normal(size=(3000, 1, 2)) + distance * label[:, None, None])

    samples = Samples(textures(), label, label == 0, np.arange(3000) < 1000, label < 0)
    stack = ScoredStack(None, Score(0.4, 2.0), Score(0.9, 0.1), on_clean)
    gate = gate_from(Workspace(budget=0.1), samples, [Case(stack, None)])
    is_used = np.asarray(likeliest_stack(gate.network, textures())[1]) > gate.thresholds[0]
    return is_used[label == 0].mean(), is_used[label == 1].mean()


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
    clean, changed = shares_gated(distance, on_clean)
    assert clean <= most_clean and changed >= least_changed


def test_slants_tell_apart_the_sectors_of_a_smear_that_are_mirror_images():
    (motion,) = parse_changes("motion:7").values()
    rng, photos = np.random.default_rng(0), leaves(6)
    smeared = np.float32(
        [[x.on_photo(photo, rng, 48) for photo in photos] for x in motion.sectors()]
    )
    falling, rising = (slants(x).mean(axis=(1, 2)) for x in smeared[1::2])
    assert falling.max() < 0 < rising.min()
    assert not next(iter(parse_changes("motion:3-9").values())).sectors()
