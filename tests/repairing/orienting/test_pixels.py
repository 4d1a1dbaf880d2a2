import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from rcjax.core.sizes import Size
from rcjax.repairing.orienting.edges import edge_counts
from rcjax.repairing.orienting.encoder import Encoder
from rcjax.repairing.orienting.pixels import angles_undone, quarters_undone, resized
from rcjax.repairing.restoring.restorer import RestoredHost
from tests.helpers import sketch_model

pytestmark = pytest.mark.every_jax


def pictures(count, side):
    return np.float32(np.random.default_rng(side).integers(0, 256, (count, side, side, 3)))


@pytest.mark.parametrize("side", [7, 12])
def test_quarter_turns_are_undone_exactly(side):
    upright, degrees = pictures(4, side), jnp.arange(4) * 90
    turned = np.stack([np.rot90(x, quarters) for quarters, x in enumerate(upright)])
    np.testing.assert_array_equal(quarters_undone(turned, degrees), upright)
    for reflect in (False, True):
        np.testing.assert_array_equal(angles_undone(turned, degrees, reflect=reflect), upright)


@pytest.mark.parametrize("height", [12, 7])
def test_any_angle_is_undone_as_scipy_does_it(height):
    x, degrees = pictures(5, 12)[:, :height], np.random.default_rng(0).integers(0, 360, 5)
    reflected, filled = (angles_undone(x, degrees, reflect=flag) for flag in (True, False))
    for i, picture in enumerate(x):
        border = np.mean([*picture[0], *picture[-1], *picture[:, 0], *picture[:, -1]], axis=0)
        settings = {"angle": -degrees[i], "reshape": False, "order": 1}
        wanted = ndimage.rotate(picture, mode="mirror", **settings)
        np.testing.assert_allclose(reflected[i], wanted, atol=1e-2)
        wanted = ndimage.rotate(picture - border, mode="grid-constant", **settings) + border
        np.testing.assert_allclose(filled[i], wanted, atol=1e-2)


def test_halving_is_the_mean_of_each_four_pixels():
    x = pictures(2, 12)
    np.testing.assert_allclose(
        resized(x, Size(6, 6)), x.reshape(2, 6, 2, 6, 2, 3).mean((2, 4)), atol=1e-3
    )


@pytest.mark.parametrize("degrees", [0, 17, 45, 100, 163])
def test_the_edges_of_upright_stripes_give_the_angle(degrees):
    stripes = np.uint8(127 + 100 * np.sin(np.arange(200) / 4))[None].repeat(200, axis=0)
    turned = np.float32(Image.fromarray(stripes).rotate(degrees, Image.BICUBIC))
    upright, level = edge_counts(turned[None, 36:164, 36:164, None])[0, :, :2].argmax(axis=0)
    assert (upright, level) == (degrees, (degrees + 90) % 180)


def test_corners_are_hidden_from_the_guide():
    x = pictures(1, 64)
    outside = np.hypot(*np.indices((64, 64)) - 31.5) > 34
    emptied = np.where(outside[None, ..., None], np.float32(0), x)
    encoder, model = Encoder(None, (), 4, is_round=True), RestoredHost(sketch_model().host, None)
    np.testing.assert_array_equal(encoder(model, x), encoder(model, emptied))
    np.testing.assert_allclose(edge_counts(x), edge_counts(emptied), atol=1e-2)
    assert np.isfinite(edge_counts(0 * x)).all()
