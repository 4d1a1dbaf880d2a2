import jax
import numpy as np
import pytest
from scipy import ndimage

from rcjax.papers.feature_lenses.baselines.oriented import (
    ORN,
    BackRotatedConv,
    BackRotationCNN,
    OrientedConv,
    align,
)

KEY = jax.random.key(0)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def run(module, *inputs):
    """With random biases, which a fresh module lacks."""
    variables = jax.jit(module.init)(KEY, inputs[0])
    variables = jax.tree.map(lambda p: noise(*p.shape) / 10 if p.ndim == 1 else p, variables)
    return jax.device_get(
        (variables["params"], *map(jax.jit(module.apply), [variables] * 2, inputs))
    )


def test_each_copy_of_a_filter_moves_its_outer_taps_one_place():
    impulse = np.zeros((1, 3, 3, 1), np.float32)
    impulse[0, 1, 1] = 1
    params, response = run(OrientedConv(1, input_orientations=1), impulse)
    (a, b, c), (d, e, f), (g, h, i) = params["kernel"][..., 0, 0]
    copies = response[0, ::-1, ::-1] - params["bias"]
    np.testing.assert_allclose(copies[..., 1], [[b, c, f], [a, e, i], [d, g, h]], atol=1e-6)


def test_orns_features_turn_and_shift_with_a_quarter_turn():
    x = noise(2, 32, 32, 3)
    _, (_, upright), (_, turned) = run(ORN(num_classes=4, width=2), x, np.rot90(x, 1, (1, 2)))
    for name in ("conv1", "conv2", "conv3", "conv4"):
        shifted = np.roll(upright[name], upright[name].shape[-1] // 4, axis=-1)
        np.testing.assert_allclose(turned[name], np.rot90(shifted, 1, (1, 2)), atol=1e-4)
        assert np.abs(turned[name] - np.rot90(upright[name], 1, (1, 2))).max() > 0.1


def test_orn_has_the_papers_filters():
    shapes = jax.eval_shape(ORN(num_classes=10).init, KEY, noise(1, 28, 28, 1))["params"]
    kernels = [layer["kernel"].shape[-2:] for layer in shapes.values()]
    assert kernels == [(1, 10), (80, 20), (160, 40), (320, 80), (640, 1024), (1024, 10)]


def test_align_puts_the_strongest_orientation_first():
    x = noise(3, 8, 5)
    expected = [[np.roll(row, -row.argmax()) for row in image.T] for image in x]
    np.testing.assert_array_equal(align(x), np.swapaxes(expected, 1, 2))


def test_back_rotation_matches_scipy():
    x = noise(1, 9, 9, 1)
    params, found = run(BackRotatedConv(1), x)

    def turn(array, degrees):
        return ndimage.rotate(array, degrees, reshape=False, order=1, mode="grid-constant")

    kernel, image = params["kernel"][..., 0, 0], x[0, :, :, 0]
    maps = [
        turn(ndimage.correlate(image, turn(kernel, degrees), mode="constant"), -degrees)
        for degrees in range(0, 360, 45)
    ]
    np.testing.assert_allclose(found[0, :, :, 0], np.max(maps, axis=0) + params["bias"], atol=1e-4)


@pytest.mark.parametrize("network", [ORN, BackRotationCNN])
@pytest.mark.parametrize("side", [17, 56])
def test_a_quarter_turn_changes_no_answer(network, side):
    x = noise(2, side, side, 1)
    _, (upright, _), (turned, _) = run(network(num_classes=4, width=2), x, np.rot90(x, 3, (1, 2)))
    np.testing.assert_allclose(turned, upright, atol=1e-4)
    assert np.abs(upright[0] - upright[1]).max() > 1e-2
