import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from rcjax.changes.names import parse_changes
from rcjax.repairing.orienting.angles import Turns, apart
from rcjax.repairing.orienting.upright import beats_chance, host_sees_upright

pytestmark = pytest.mark.every_jax


def proposal(against, **peaks):
    """For a belief with a share at each of some angles, given as at30=0.5."""
    places = np.arange(360)
    belief = sum(x * stats.norm.pdf(apart(places, int(at[2:])), scale=3) for at, x in peaks.items())
    degrees, beliefs = Turns.among(parse_changes(against)).candidates(jnp.log(belief + 1e-9)[None])
    return degrees[0].tolist(), np.exp(beliefs[0])


def test_angles_are_apart_by_the_shorter_way():
    a, b = np.random.default_rng(0).uniform(0, 360, (2, 100))
    wanted = abs(np.angle(np.exp(1j * np.radians(a - b)), deg=True))
    np.testing.assert_allclose(apart(a, b), wanted)


def test_the_peaks_follow_no_turn_each_with_its_share():
    degrees, beliefs = proposal("rotation", at340=0.2, at123=0.5, at181=0.3)
    assert degrees[:4] == [0, 123, 180, 340]
    np.testing.assert_allclose(beliefs[:4], [0, 0.5, 0.3, 0.2], atol=1e-3)


def test_a_photo_that_looks_upright_is_left_alone():
    assert proposal("rotation", at3=1)[1][0] > 0.9


def test_only_the_expected_angles_are_proposed():
    degrees, beliefs = proposal("quarter-turns:180,rotation:30", at90=0.8, at345=0.2)
    assert degrees[:3] == [0, 180, 345] and beliefs[2] > 0.99
    assert apart(np.array(degrees[2:]), 0).max() <= 30


def test_a_peak_is_named_after_the_narrowest_range_that_has_it():
    turns = Turns.among(parse_changes("rotation,blur,quarter-turns:90,rotation:10"))
    found = turns.place_of(jnp.array([0, 1, 2, 4, 3]), jnp.array([0, 90, 355, 11, 200]))
    names = [("none", *turns.names)[i] for i in found]
    assert names == ["none", "rot90", "rotation:10", "rotation", "rotation"]


def test_chance_is_not_mistaken_for_an_upright():
    rng = np.random.default_rng(0)
    assert sum(beats_chance(rng.random(128) < 0.25) for _ in range(200)) == 0
    assert beats_chance(np.arange(10) < 6) and not beats_chance(np.arange(10) < 5)
    embeddings = rng.normal(size=(60, 4, 50))
    assert not host_sees_upright(embeddings) and not host_sees_upright(0 * embeddings)
    embeddings[:, 0, :5] += 1
    assert host_sees_upright(embeddings)
