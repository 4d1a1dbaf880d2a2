import flax.linen as nn
import jax
import numpy as np
import pytest

from rcjax.models.convolution import _plain, convolve, in_groups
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


def test_group_by_group_is_xlas_grouped_convolution():
    x = np.random.default_rng(0).normal(size=(2, 6, 5, 4)).astype(np.float32)
    plain = nn.Conv(6, (3, 3), feature_group_count=2)
    variables = plain.init(jax.random.key(0), x)
    quick = plain.clone(conv_general_dilated=in_groups)
    assert_trees_close(quick.apply(variables, x), plain.apply(variables, x), 1e-6)
