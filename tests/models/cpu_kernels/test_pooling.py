import flax.linen as nn
import jax
import numpy as np
import pytest

from rcjax.models.cpu_kernels.pooling import max_pool
from tests.helpers import assert_trees_equal

pytestmark = pytest.mark.every_jax


@pytest.mark.parametrize("sides", [(6, 7), (3, 3)])
@pytest.mark.parametrize(("size", "padding"), [(2, 0), (3, 0), (3, 1)])
def test_values_and_gradients_are_flaxs_with_ties_too(size, padding, sides):
    x = np.random.default_rng(0).integers(-4, 0, (2, *sides, 3)).astype(np.float32)

    def plain(x):
        return nn.max_pool(x, (size, size), (2, 2), ((padding, padding),) * 2)

    def with_gradient(pool):
        y, pull_back = jax.vjp(pool, x)
        return y, pull_back(np.arange(y.size, dtype=np.float32).reshape(y.shape))

    quick = jax.jit(lambda x: max_pool(x, size, padding=padding))
    assert_trees_equal(with_gradient(quick), with_gradient(jax.jit(plain)))


def test_a_nan_at_any_place_in_the_window_comes_through():
    x = np.where(np.eye(4), np.nan, 1).astype(np.float32).reshape(4, 2, 2, 1)
    assert np.isnan(jax.jit(max_pool, static_argnums=1)(x, 2)).all()
