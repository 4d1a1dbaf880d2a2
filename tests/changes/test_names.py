import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter, rotate

from rcjax import RcjaxError
from rcjax.changes.names import has_family
from rcjax.changes.turns import tilted
from rcjax.repairing.against import as_changes

PICTURE = np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)


def changed(against, picture=PICTURE, seed=0):
    (change,) = as_changes(against).values()
    return change.on_photo(picture, np.random.default_rng(seed), 30)


def test_turns_are_counter_clockwise_as_pillows_are():
    for degrees in (90, 180, 270):
        expected = Image.fromarray(PICTURE).rotate(degrees, expand=True)
        np.testing.assert_array_equal(changed(f"quarter-turns:{degrees}"), expected)


@pytest.mark.parametrize(("word", "sigma"), [("blur", 3), ("blur:1.5", 1.5), ("Blur:2", 2)])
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


def test_jpeg_is_what_pillow_saves(tmp_path):
    for word, quality in {"jpeg": 10, "JPEG:60": 60, "jpeg:0.2": 1}.items():
        Image.fromarray(PICTURE).save(tmp_path / "x.jpg", quality=quality)
        np.testing.assert_array_equal(changed(word), Image.open(tmp_path / "x.jpg"))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("blur:1-4", ["blur:1-4"]),
        ("jpeg:50 \u2013 10", ["jpeg:10-50"]),
        ("blur@input:2", ["blur:2@input"]),
        ("blur:3-3", ["blur"]),
        ("blur:1e-1,blur:1e+1,blur:+2", ["blur:0.1", "blur:10", "blur:2"]),
        ("blur:1e-1-1e+1+noise", ["blur:0.1-10+noise"]),
        ("Blur@Input,dark@input,noise:5-9@input", ["blur@input", "dark", "noise:5-9@input"]),
        ("blur + quarter-turns", ["rot90+blur", "rot180+blur", "rot270+blur"]),
        ("dark+rotation:30+jpeg", ["rotation:30+dark+jpeg"]),
    ],
)
def test_each_spelling_has_one_name_which_spells_the_same_change(text, names):
    changes = as_changes(text)
    assert list(changes) == names and all(map(has_family, names))
    assert as_changes(",".join(names)) == changes


def test_a_range_is_drawn_in_equal_ratios_and_its_bands_cover_it():
    grey = np.full((1, 1, 3), 250, np.uint8)
    drawn = [changed("dark:0.1-0.9", grey, seed)[0, 0, 0] / 250 for seed in range(3000)]
    np.testing.assert_allclose(np.percentile(drawn, [0, 50, 100]), [0.1, 0.3, 0.9], rtol=0.1)
    for word, count in {"noise": 6, "blur": 9}.items():
        (change,) = as_changes(f"jpeg+{word}:0.01-100+dark:0.1-0.9").values()
        bands = [band.parts[1].strength for band in change.bands()]
        assert [band.low for band in bands] == [0.01, *(band.high for band in bands[:-1])]
        assert (len(bands), bands[-1].high) == (count, 100)


def test_a_sum_goes_in_order_and_may_name_a_function():
    def black_top(picture):
        picture[:5] = 0
        return picture

    change = as_changes(["quarter-turns:90+dark+black_top", black_top])["rot90+dark+black_top"]
    expected = black_top(np.rint(np.rot90(PICTURE) / 4))
    np.testing.assert_array_equal(change.on_photo(PICTURE, None, 30), expected)
    assert not has_family(change.name)


def test_a_strength_at_the_input_is_the_same_for_a_photo_of_any_size():
    small = Image.fromarray(PICTURE).resize((45, 30))
    wanted = gaussian_filter(np.float32(small), (2, 2, 0))[6:-6, 6:-6]
    for size in [(45, 30), (900, 600)]:
        found = changed("blur:2@input", np.asarray(small.resize(size)))
        np.testing.assert_allclose(found[6:-6, 6:-6], wanted, atol=3)
    assert changed("blur@input", np.zeros((1, 50_000, 3), np.uint8)).shape == (30, 480, 3)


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
        ("blur:0-4", "between 0 and 1000"),
        ("blur:1-", "range of two"),
        ("blur:1-2-3", "range of two"),
        ("rotation:10-30", "rotation:30 covers"),
        ("dark noise", "between changes"),
        ("blur+", "a change on each side"),
        ("blur+nois", "Did you mean noise"),
        ("rotation+quarter-turns", "two turns"),
        ("blur+shift:0.1", "only for training"),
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
