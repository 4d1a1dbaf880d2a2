import jax
import numpy as np
import pytest

from rcjax.models.convolution import _plain, convolve
from tests.helpers import assert_trees_close


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [((6, 30, 31, 2), 3, 1), ((5, 8, 7, 3), 3, 2), ((2, 99, 100, 1), 7, 2), ((1, 1, 1, 4), 3, 1)],
)
def test_gradients_are_xlas(shape, size, stride):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape).astype(np.float32)
    kernel = rng.normal(size=(size, size, shape[-1], 5)).astype(np.float32)

    def gradients(function):
        loss = jax.grad(lambda x, k: (function(x, k, stride) ** 2).mean(), argnums=(0, 1))
        return jax.jit(loss)(x, kernel)

    assert_trees_close(gradients(convolve), gradients(_plain), 1e-5)
