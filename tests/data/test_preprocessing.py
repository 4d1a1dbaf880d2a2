import numpy as np
import pytest

from rcjax.data.preprocessing import Preprocessing


@pytest.mark.parametrize("turns", [0, 1])
def test_fit_keeps_the_central_square(turns):
    picture = np.zeros((20, 60, 3), np.uint8)
    picture[:, 18:42] = (200, 100, 50)
    fitted = Preprocessing(10, 10, (0,) * 3, (1,) * 3).fit(np.rot90(picture, turns))
    np.testing.assert_array_equal(fitted, np.broadcast_to([200, 100, 50], (10, 10, 3)))


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 5000, 1), (6, 6, 1), (6, 6, 3)])
@pytest.mark.parametrize("channels", [1, 3])
def test_any_picture_fits_any_model(shape, channels):
    fitted = Preprocessing(6, 6, (0,) * channels, (1,) * channels).fit(np.full(shape, 77, np.uint8))
    np.testing.assert_array_equal(fitted, np.full((6, 6, channels), 77), strict=False)
    assert fitted.shape == (6, 6, channels)


def test_normalise_is_per_channel():
    normalised = Preprocessing(1, 1, (1, 2, 3), (1, 2, 4)).normalise(np.full((1, 1, 1, 3), 11))
    assert normalised.ravel().tolist() == [10, 4.5, 2]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_photo_turned_before_it_is_fitted_is_the_turned_square_that_lenses_train_on(turns):
    photo = np.random.default_rng(0).integers(0, 256, (30, 48, 3), np.uint8)
    fit = Preprocessing(16, 16, (0,) * 3, (1,) * 3, short_side=20).fit
    np.testing.assert_allclose(
        fit(np.rot90(photo, turns)), np.rot90(fit(photo), turns) * 1.0, atol=1
    )


@pytest.mark.parametrize("shape", [(80, 80), (20, 200), (200, 60)])
def test_a_wide_input_is_cut_from_the_centre_with_the_pictures_proportions_kept(shape):
    rows, columns = np.indices(shape)
    picture = np.stack([rows, columns, rows], axis=-1).astype(np.uint8)
    wide = Preprocessing((10, 20), (6, 12), (0,) * 3, (1,) * 3)
    cut = wide.centre_crop(wide.fit(picture)[None])
    assert cut.shape == wide.blank_input().shape == (1, 6, 12, 3)
    step = min(shape[0] / 10, shape[1] / 20)
    expected = (np.indices((6, 12)).T - (2.5, 5.5)) * step + (np.array(shape) - 1) / 2
    np.testing.assert_allclose(cut[0, ..., :2], expected.transpose(1, 0, 2), atol=step / 2 + 0.6)


def test_squashing_keeps_the_whole_picture():
    picture = np.random.default_rng(0).integers(0, 256, (4, 2, 1), np.uint8)
    wide = Preprocessing((4, 8), (4, 8), (0,), (1,), interpolation="nearest", squash=True)
    np.testing.assert_array_equal(wide.fit(picture), picture.repeat(4, axis=1))


def test_a_square_is_the_same_however_it_is_given():
    assert Preprocessing((8, 8), [6, 6], (0,), (1,)) == Preprocessing(8, 6, (0,), (1,))
