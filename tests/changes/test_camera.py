import collections

import jax
import numpy as np
import pytest
from scipy import ndimage, stats

from rcjax import RcjaxError
from rcjax.changes.camera import FAULTS
from rcjax.changes.names import COMMON, FAMILIES, parse_changes
from tests.helpers import leaves

PHOTO = leaves(1)[0, :36]
KEY = jax.random.key(0)


def on_photo(name, photo, seed=0):
    return parse_changes(name)[name].on_photo(photo, np.random.default_rng(seed), 36)


def in_step(name, photo, seed=0):
    return np.asarray(jax.jit(parse_changes(name)[name].degrade)(np.float32(photo), KEY))


both_ways = pytest.mark.parametrize("change", [on_photo, in_step])


@both_ways
def test_defocus_is_a_convolution_with_a_disc(change):
    fine = np.hypot(*np.mgrid[-4.5:4.5:180j, -4.5:4.5:180j]) < 3
    disc = fine.reshape(9, 20, 9, 20).mean(axis=(1, 3))
    expected = ndimage.convolve(PHOTO.astype(float), disc[..., None] / disc.sum(), mode="reflect")
    np.testing.assert_allclose(change("defocus:3", PHOTO), expected, atol=1.5)


@both_ways
def test_motion_smears_a_point_along_a_centred_line_of_that_length(change):
    dot = np.zeros((41, 41, 3), np.uint8)
    dot[20, 20] = 255
    smear, places = change("motion:9", dot)[..., 0].ravel(), np.indices((41, 41)).reshape(2, -1)
    across, along = np.linalg.eigvalsh(np.cov(places, aweights=smear, ddof=0))
    assert np.average(places, axis=1, weights=smear) == pytest.approx([20, 20], abs=0.01)
    assert along == pytest.approx(9**2 / 12, rel=0.05) and across < 0.25


@both_ways
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bright:1.5", 1.5 * PHOTO),
        ("contrast:0.4", 0.4 * PHOTO + 0.6 * PHOTO.mean(axis=(0, 1))),
        ("tint:4", PHOTO * [2, 1, 0.5]),
        ("pixelate", PHOTO.reshape(12, 3, 16, 3, 3).mean(axis=(1, 3)).repeat(3, 0).repeat(3, 1)),
    ],
)
def test_a_fault_without_chance_follows_its_formula(change, name, expected):
    np.testing.assert_allclose(change(name, PHOTO), expected.clip(0, 255), atol=1.01)


@both_ways
def test_the_noises_have_their_distributions(change):
    grey = np.full((100, 100, 3), 64, np.uint8)
    shot, specks = change("shot:20", grey), change("impulse:0.1", grey)
    assert (shot.mean(), shot.std()) == pytest.approx((64, 20 * (64 / 255) ** 0.5), rel=0.02)
    counts = [np.sum(specks == level) for level in (0, 64, 255)]
    assert stats.chisquare(counts, grey.size * np.array([0.05, 0.9, 0.05])).pvalue > 0.01


@both_ways
def test_haze_leaves_its_share_of_the_picture_under_an_uneven_grey_veil(change):
    veil = change("haze:0.5", 0 * PHOTO).astype(float)
    np.testing.assert_allclose(change("haze:0.5", PHOTO), (PHOTO / 2 + veil).clip(0, 255), atol=1)
    assert veil.std() > 2 and np.ptp(veil, axis=-1).max() == 0 and 40 < veil.mean() < 140


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("shape", [(1, 1), (2, 70), (33, 5)])
def test_a_photo_of_any_shape_stays_a_photo(name, shape):
    found = on_photo(name, np.full((*shape, 3), 99, np.uint8))
    assert found.dtype == np.uint8 and (found.shape == (*shape, 3) or name in ("half", "third"))


def test_common_draws_every_fault_and_its_bands_share_them_out():
    words = [x.word for x in FAULTS]
    assert words == sorted(words, key=list(FAMILIES).index)
    assert set(FAMILIES) - set(words) == {"half", "third"}
    in_bands = [x for band in COMMON.bands() for x in band.choices]
    assert collections.Counter(in_bands) == collections.Counter(COMMON.choices)
    assert len({on_photo("common", PHOTO, seed).tobytes() for seed in range(30)}) == 30
    assert COMMON.covers(parse_changes("noise:30@input")["noise:30@input"])
    assert not COMMON.covers(parse_changes("rot90")["rot90"])
    assert jax.eval_shape(COMMON.degrade, np.float32(PHOTO), KEY).shape == PHOTO.shape


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bright:0.5", "between 1 and 256"),
        ("pixelate:1", "between 1 and 1000"),
        ("common:2", "takes no strength"),
        ("imagenet-c:3", "Nothing may learn from it"),
    ],
)
def test_a_wrong_strength_or_place_is_explained(text, message):
    with pytest.raises(RcjaxError, match=message):
        parse_changes(text)
