import jax
import numpy as np
import pytest
from PIL import Image
from scipy import stats

from rcjax import RcjaxError
from rcjax.changes.change import one_of
from rcjax.changes.names import FAMILIES, parse_changes
from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.core.geometry import warp
from rcjax.core.sizes import Size
from rcjax.papers.rccnn.setup import training_transform

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 2000)
_BLOTCHES = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
PHOTO = np.asarray(Image.fromarray(_BLOTCHES).resize((48, 48), Image.BICUBIC))


def named(text):
    [change] = parse_changes(text, TRAIN_TRANSFORMS).values()
    return change


def applied(change, key, photo):
    return change.degrade(warp(photo, change.affine(key, Size(*photo.shape[:2]))), key)


def matrices(change):
    return np.asarray(
        jax.jit(jax.vmap(lambda key: change.affine(key, Size(100, 100)).matrix))(KEYS)
    )


@pytest.mark.parametrize("name", ["blur:2", "jpeg", "jpeg:60", "dark", "half", "third", "rot90"])
def test_a_change_in_the_step_is_what_pillow_does_to_a_photo(name):
    photo = PHOTO if name == "rot90" else PHOTO[:36]
    saved = named(name).on_photo(photo, np.random.default_rng(0), 48)
    expected = np.asarray(Image.fromarray(saved).resize((48, len(photo)), Image.BILINEAR), float)
    found = jax.jit(applied, static_argnums=0)(named(name), KEY, photo)
    error, effect = (abs(x - expected)[4:-4, 4:-4].mean() for x in (found, photo))
    assert error < effect / 5


def test_noise_has_the_spread_that_was_asked_for():
    found = applied(named("noise:10"), KEY, np.full((64, 64, 3), 128.0))
    assert stats.kstest(np.ravel(found), stats.norm(128, 10).cdf).pvalue > 0.01


@pytest.mark.parametrize("name", FAMILIES)
def test_every_change_that_a_repair_knows_takes_a_grey_picture_of_any_shape(name):
    found = jax.eval_shape(lambda: applied(named(name), KEY, PHOTO[:21, :34, :1]))
    assert found.shape == (21, 34, 1)


def test_ranges_are_drawn_evenly_and_a_sum_draws_each_part_apart():
    found = matrices(named("rotation+zoom:0.5-2+shift:0.3"))
    cos, sin, shift = found[:, 0, 0], found[:, 0, 1], found[:, 0, 2]
    draws = [np.arctan2(sin, cos) / np.pi, np.log2(np.hypot(cos, sin)), shift / 30]
    assert all(stats.kstest(x, stats.uniform(-1, 2).cdf).pvalue > 0.01 for x in draws)
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(3), atol=0.08)


def test_a_view_gets_one_whole_choice_or_none():
    change, white = training_transform("rot180+dark:0.5,dark:0.2"), np.full((2, 2, 1), 100.0)
    levels = jax.jit(jax.vmap(lambda key: applied(change, key, white).mean()))(KEYS)
    kinds, counts = np.unique([matrices(change)[:, 0, 0], levels], axis=1, return_counts=True)
    assert kinds.T.tolist() == [[-1, 50], [1, 20], [1, 100]]
    assert stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize(
    ("text", "choices"),
    [
        ("RTS", "RTS"),
        ("rotation+zoom:0.5-2", "rotation+zoom:0.5-2"),
        ("zoom:0.5", "zoom:0.5,none"),
        ("RTS,RTS+blur:1-2", "RTS,RTS+blur:1-2"),
        ("quarter-turns", "rot90,rot180,rot270,none"),
    ],
)
def test_clean_pictures_join_only_changes_that_would_leave_none(text, choices):
    assert training_transform(text).name == choices


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rts", "Unknown change 'rts'.* Training also takes: none, R, T, S, RTS, shift, zoom"),
        ("rot45", "quarter-turns, rot90, rot180, rot270, "),
        ("blurr", "Did you mean blur"),
        (" , ", "No change is named"),
        ("blur=3", "Write it as blur:3"),
        ("scale-1/2", "Write it as half"),
        ("shift", "as in shift:0.2"),
        ("shift:20", "between 0 and 1"),
        ("zoom:0-2", "as in zoom:0.5-1.5"),
        ("zoom:nan", "as in zoom:0.5-1.5"),
        ("blur:-1", "standard deviation"),
        ("RTS+", "a change on each side"),
    ],
)
def test_a_wrong_name_or_strength_is_explained(text, message):
    with pytest.raises(RcjaxError, match=message):
        one_of(parse_changes(text).values())
