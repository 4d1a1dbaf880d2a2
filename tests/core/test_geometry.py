import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from rcjax import Affine, warp
from rcjax.core.geometry import resize

pytestmark = pytest.mark.every_jax


def scipy_warp(image, matrix):
    swap = np.eye(3)[[1, 0, 2]]  # SciPy counts (row, column).
    to_input = swap @ np.linalg.inv(np.asarray(matrix, float)) @ swap
    centre = (np.array(image.shape[:2]) - 1) / 2
    offset = centre + to_input[:2, 2] - to_input[:2, :2] @ centre
    planes = [
        ndimage.affine_transform(plane, to_input[:2, :2], offset, order=1, mode="grid-constant")
        for plane in np.moveaxis(image, -1, 0)
    ]
    return np.stack(planes, axis=-1)


def random_maps(rng, count):
    return (
        Affine.scaling(*rng.uniform(0.5, 1.5, (2, count)))
        @ Affine.translation(*rng.uniform(-4, 4, (2, count)))
        @ Affine.rotation(rng.uniform(-np.pi, np.pi, count))
    )


@pytest.mark.parametrize(
    ("function", "shape"), [(warp, (9, 9, 1)), (jax.vmap(warp), (12, 17, 3)), (warp, (1, 1, 2))]
)
def test_warp_agrees_with_scipy(function, shape):
    rng = np.random.default_rng(0)
    images, maps = rng.random((20, *shape), np.float32), random_maps(rng, 20)
    expected = [scipy_warp(*pair) for pair in zip(images, maps.matrix, strict=True)]
    np.testing.assert_allclose(function(images, maps), expected, atol=2e-5)


def test_one_map_turns_every_image_as_scipy_rotates():
    images = np.random.default_rng(1).random((2, 10, 13, 3), np.float32)
    expected = ndimage.rotate(images, 30, (1, 2), reshape=False, order=1, mode="grid-constant")
    np.testing.assert_allclose(warp(images, Affine.rotation(np.pi / 6)), expected, atol=1e-5)


@pytest.mark.parametrize("side", [7, 8, 227])
@pytest.mark.parametrize("turns", [-1, 0, 1, 2, 3])
def test_quarter_turns_are_exact(side, turns):
    images = np.random.default_rng(0).integers(0, 256, (1, side, side, 3), np.uint8)
    turned = warp(images, Affine.rotation(turns * np.pi / 2))
    np.testing.assert_array_equal(turned, np.rot90(images, turns, (1, 2)))


def test_translation_moves_right_and_down():
    image = np.zeros((1, 5, 5, 1), np.float32)
    image[0, 1, 1] = 1
    assert warp(image, Affine.translation(2, 1))[0, 2, 3, 0] == 1


def test_a_window_is_a_crop_of_the_whole_result():
    rng = np.random.default_rng(2)
    images, maps = rng.random((3, 12, 11, 1), np.float32), random_maps(rng, 3)
    whole = warp(images, maps)
    np.testing.assert_allclose(warp(images, maps, shape=(7, 7)), whole[:, 2:9, 2:9], atol=1e-6)


def test_inverse_undoes():
    maps = random_maps(np.random.default_rng(3), 50)
    np.testing.assert_allclose((maps @ maps.inverse()).matrix, [np.eye(3)] * 50, atol=1e-5)


def test_rotation_has_a_gradient_at_zero():
    assert jax.grad(lambda angle: Affine.rotation(angle).matrix[0, 1])(0.0) == 1


def test_floats_keep_their_type():
    assert warp(jnp.ones((1, 4, 4, 1), jnp.bfloat16), Affine.identity()).dtype == jnp.bfloat16


def test_a_wrong_number_of_maps_is_refused():
    with pytest.raises(ValueError, match="one per image"):
        warp(jnp.ones((3, 4, 4, 1)), Affine.rotation(jnp.zeros(2)))


@pytest.mark.parametrize(("before", "after"), [((9, 12), (4, 4)), ((3, 5), (7, 5))])
@pytest.mark.parametrize("align_corners", [False, True])
def test_resize_agrees_with_scipy(before, after, align_corners):
    images = np.random.default_rng(0).random((2, *before, 3), np.float32)
    zoom = (1, *np.divide(after, before), 1)
    expected = ndimage.zoom(images, zoom, order=1, mode="nearest", grid_mode=not align_corners)
    np.testing.assert_allclose(
        resize(images, after, align_corners=align_corners), expected, atol=1e-6
    )
