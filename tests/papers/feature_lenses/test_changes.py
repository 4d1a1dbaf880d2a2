import jax
import numpy as np
import pytest

from rcjax.changes.turns import TURNS
from rcjax.papers.feature_lenses.changes import ANY_ANGLE, CHANGES, apply_change

KEY = jax.random.key(0)


def arrows(count):
    """A dot to the right of the centre, whose bearing gives the angle that was applied."""
    pixels = np.zeros((count, 41, 41, 1), np.float32)
    pixels[:, 18:23, 35:38] = 1
    return pixels


def bearings(pixels):
    y, x = np.mgrid[-20:21, -20:21]
    pixels = np.asarray(pixels)[..., 0]
    return np.degrees(np.arctan2(-(pixels * y).sum((1, 2)), (pixels * x).sum((1, 2)))) % 360


@pytest.mark.parametrize("quarters", range(4))
def test_a_named_turn_and_its_bin(quarters):
    change = CHANGES[TURNS[quarters]]
    exact, turns = apply_change(change, arrows(1), KEY, np.arange(1))
    np.testing.assert_array_equal(exact, np.rot90(arrows(1), quarters, (1, 2)))
    assert turns.tolist() == [quarters]

    pixels, turns = apply_change(ANY_ANGLE[change.name], arrows(200), KEY, np.arange(200))
    offsets = (bearings(pixels) - 90 * quarters + 180) % 360 - 180
    assert set(turns.tolist()) == {quarters}
    assert -45.5 < offsets.min() < -40 < 40 < offsets.max() < 45.5


def test_mnist_rot_leaves_out_upright_angles_and_names_each_ones_bin():
    pixels, turns = apply_change(CHANGES["mnist-rot"], arrows(300), KEY, np.arange(300))
    assert set(turns.tolist()) == {1, 2, 3}
    assert np.abs(bearings(pixels) - 90 * turns).max() < 45.5


def test_scales_give_the_papers_sizes():
    pixels = np.ones((1, 224, 224, 1), np.float32)
    sides = [
        apply_change(CHANGES[x], pixels, KEY, np.arange(1))[0].shape[1] for x in ("half", "third")
    ]
    assert sides == [112, 74]
