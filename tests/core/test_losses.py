import functools

import jax
import numpy as np
import pytest
from scipy.spatial.distance import sqeuclidean

from rcjax import consistency_loss, tac_loss
from rcjax.core.losses import mae_loss, mse_loss

pytestmark = pytest.mark.every_jax


@pytest.mark.parametrize("shape", [(4, 7), (3, 5, 5, 2)])
def test_consistency_is_half_the_squared_distance(shape):
    a, b = np.random.default_rng(0).normal(size=(2, *shape))
    expected = [sqeuclidean(x.ravel(), y.ravel()) / 2 for x, y in zip(a, b, strict=True)]
    np.testing.assert_allclose(consistency_loss(a, b), expected, rtol=1e-5)


def test_features_are_not_broadcast():
    with pytest.raises(ValueError, match="same shape"):
        consistency_loss(np.ones((4, 3)), np.ones((1, 3)))


def numpy_tac(target, output, k, d):
    """Eq. 5 and its gradient by the output, one term at a time."""
    loss, gradient = np.zeros(len(target)), np.zeros(output.shape)
    for image, channel in np.ndindex(len(target), target.shape[-1]):
        x, y = target[image, ..., channel].ravel(), output[image, ..., channel].ravel()
        highest, lowest = np.argsort(-x, kind="stable")[:k], np.argsort(x, kind="stable")[:k]
        loudest = np.argsort(-y, kind="stable")[:k]
        terms = [
            (highest, -1, 1),
            (lowest, 1, 1),
            (highest, 1, d),
            (lowest, -1, d),
            (loudest, 1, d),
        ]
        for positions, sign, weight in terms:
            for position in positions:
                if sign * (y[position] - x[position]) > 0:
                    loss[image] += weight * abs(y[position] - x[position])
                    gradient[image, *divmod(position, output.shape[2]), channel] += weight * sign
    return loss, gradient


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(
    ("shape", "k", "overshoot"),
    [((3, 7, 7, 5), 6, 0.2), ((2, 2, 3, 4), 5, 0.7), ((1, 1, 1, 2), 1, 0)],
)
def test_tac_and_its_gradient_agree_with_a_loop(shape, k, overshoot, ties):
    maps = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    target, output = 0.5 + maps.round() if ties else maps
    loss = functools.partial(tac_loss, k=k, overshoot=overshoot)
    by_target, by_output = jax.grad(lambda x, y: loss(x, y).sum(), (0, 1))(target, output)
    expected, gradient = numpy_tac(target, output, k, overshoot)
    np.testing.assert_allclose(jax.jit(loss)(target, output), expected, rtol=1e-5)
    np.testing.assert_allclose(by_output, gradient, atol=1e-6)
    assert not by_target.any()


def test_tac_refuses_more_positions_than_the_map_has():
    with pytest.raises(ValueError, match="k=6"):
        tac_loss(np.ones((1, 2, 2, 3)), np.ones((1, 2, 2, 3)))


def test_mse_and_mae_are_summed_over_channels():
    target, output = np.zeros((1, 2, 1, 3)), np.reshape([1, 1, 1, -3, -3, -3], (1, 2, 1, 3))
    assert (mse_loss(target, output).item(), mae_loss(target, output).item()) == (15, 6)
