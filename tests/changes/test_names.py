import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter, rotate

from rcjax import RcjaxError
from rcjax.changes.turns import tilted
from rcjax.repairing.against import as_changes

PICTURE = np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)


def changed(against, picture=PICTURE):
    (change,) = as_changes(against).values()
    return change.on_photo(picture, np.random.default_rng(0))


def test_turns_are_counter_clockwise_as_pillows_are():
    for degrees in (90, 180, 270):
        expected = Image.fromarray(PICTURE).rotate(degrees, expand=True)
        np.testing.assert_array_equal(changed(f"quarter-turns:{degrees}"), expected)


@pytest.mark.parametrize(("word", "sigma"), [("blur", 3), ("blur:1.5", 1.5), ("Blur=2", 2)])
def test_blur_is_gaussian(word, sigma):
    expected = gaussian_filter(PICTURE.astype(float), (sigma, sigma, 0))
    np.testing.assert_allclose(changed(word)[12:-12, 12:-12], expected[12:-12, 12:-12], atol=4)


def test_strengths_mean_what_the_manual_says():
    grey = np.full((200, 200, 3), 128, np.uint8)
    assert changed("noise", grey).std() == pytest.approx(40, abs=0.5)
    assert changed("noise:5", grey).std() == pytest.approx(5, abs=0.1)
    assert (changed("dark", grey).max(), changed("dark:0.5", grey).max()) == (32, 64)
    shapes = [changed(word).shape[:2] for word in ("half", "third", "half:0.1", "third:0.001")]
    assert shapes == [(30, 45), (20, 30), (6, 9), (1, 1)]


def test_a_function_may_return_any_picture_and_may_work_in_place():
    def blacken(picture):
        picture[:] = 0
        return picture

    assert not changed(blacken).any() and PICTURE.any()
    np.testing.assert_array_equal(changed(lambda x: x / 255), PICTURE)
    assert changed(lambda x: Image.fromarray(x).convert("L")).shape == PICTURE.shape
    names = list(as_changes([np.fliplr, "dark", lambda x: x, lambda x: x]))
    assert names == ["fliplr", "dark", "lambda", "lambda-4"]


@pytest.mark.parametrize(
    ("against", "message"),
    [
        ("quarter-turn", "Did you mean quarter-turns"),
        ("quarter-turns:45", "90, 180 or 270"),
        ("blur:much", "standard deviation in pixels"),
        ("dark:2", "between 0 and 1"),
        ("noise:nan", "between 0 and 256"),
        ({"none": np.fliplr}, "stands for no change"),
        ([3], "a name or a function"),
        (lambda x: None, "must return one picture"),
    ],
)
def test_a_bad_change_is_explained(against, message):
    with pytest.raises(RcjaxError, match=message):
        changed(against)


@pytest.mark.parametrize("widest", [10, 30, 180])
def test_a_tilt_leaves_no_empty_corner_and_its_size_does_not_give_it_away(widest):
    bright = PICTURE | 128
    results = [tilted(bright, degrees, widest) for degrees in np.linspace(-widest, widest, 9)]
    assert {x.shape for x in results} == {changed(f"rotation:{widest}", bright).shape}
    for result in results:  # A filled corner would be flat.
        corners = [np.rot90(result, quarters)[:2, :2] for quarters in range(4)]
        assert all(len(np.unique(x.reshape(4, 3), axis=0)) > 1 for x in corners)


def test_a_tilt_is_scipys_and_a_picture_on_a_plain_background_is_not_cut():
    smooth = np.uint8(gaussian_filter(PICTURE[:, :60].astype(float), (2, 2, 0)))
    wanted = rotate(smooth.astype(float), 25, reshape=False)[9:51, 9:51]
    np.testing.assert_allclose(tilted(smooth, 25, 180), wanted, atol=3)
    stamp = np.pad(smooth[:20, :20], [(20, 20), (20, 20), (0, 0)], constant_values=255)
    result = tilted(stamp, 25, 180)
    assert result.shape == stamp.shape and result[:10].min() == 255
