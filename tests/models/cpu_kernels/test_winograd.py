import jax
import numpy as np
import pytest
from scipy import ndimage

from rcjax.models.cpu_kernels import windows, winograd

pytestmark = pytest.mark.every_jax
WINDOW = windows.Window((3, 3), (1, 1), (1, 1), [(1, 1), (1, 1)])


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def assert_rounding_apart(found, expected):
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, rtol=0, atol=2e-5 * np.abs(y).max())


def test_it_is_scipys_correlation():
    x, kernel = normal(1, 9, 6, 1), normal(3, 3, 1, 1)
    expected = ndimage.correlate(x[0, ..., 0], kernel[..., 0, 0], mode="constant")
    assert_rounding_apart(winograd.convolve(x, kernel)[0, ..., 0], expected)


@pytest.mark.parametrize("shape", [(3, 7, 13, 4), (1, 1, 2, 5)])
def test_any_size_of_map_gives_xlas_values(shape):
    x, kernel = normal(*shape), normal(3, 3, shape[-1], 7)
    assert_rounding_apart(winograd.convolve(x, kernel), windows.plain(x, kernel, WINDOW))


def test_large_layers_take_it_and_get_xlas_gradients():
    x, kernel = normal(2, 14, 14, 256), normal(3, 3, 256, 128)
    assert windows.suits_winograd(x, kernel, WINDOW)
    for other in ({"strides": (2, 1)}, {"dilations": (2, 2)}, {"margins": [(1, 1), (0, 2)]}):
        assert not windows.suits_winograd(x, kernel, WINDOW._replace(**other))
    assert not windows.suits_winograd(x.astype("bfloat16"), kernel, WINDOW)

    def outcome(function):
        return jax.jit(jax.value_and_grad(lambda *a: (function(*a) ** 2).mean(), (0, 1)))(x, kernel)

    expected = outcome(lambda *given: windows.plain(*given, WINDOW))
    assert_rounding_apart(outcome(lambda *given: windows.convolve(*given, WINDOW)), expected)
