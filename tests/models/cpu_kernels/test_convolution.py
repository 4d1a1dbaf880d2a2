import flax.linen as nn
import jax
import numpy as np
import pytest

from rcjax.models.cpu_kernels.convolution import conv
from tests.helpers import assert_trees_close

pytestmark = pytest.mark.every_jax


@pytest.mark.parametrize(
    ("shape", "size", "stride", "padded", "groups"),
    [
        ((6, 30, 31, 1), 3, 1, True, 1),
        ((6, 30, 31, 8), 5, 1, True, 2),
        ((2, 9, 8, 4), 3, 1, False, 1),
        ((5, 8, 7, 3), 3, 2, True, 1),
        ((2, 99, 100, 1), 7, 2, True, 1),
        ((2, 19, 22, 3), 11, 4, False, 1),
        ((1, 1, 1, 4), 3, 1, True, 1),
        ((2, 4, 5, 4), 1, 2, True, 1),
    ],
)
def test_values_and_gradients_are_flaxs(shape, size, stride, padded, groups):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    plain = nn.Conv(6, (size, size), stride, padded * (size // 2), feature_group_count=groups)
    variables = plain.init(jax.random.key(0), x)

    def outcome(layer):
        gradients = jax.grad(lambda v, x: (layer.apply(v, x) ** 2).mean(), argnums=(0, 1))
        return jax.jit(lambda *given: (layer.apply(*given), gradients(*given)))(variables, x)

    quick = conv(6, size, stride, train=True, padded=padded, groups=groups)
    assert_trees_close(outcome(quick), outcome(plain), 1e-5)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (1, 1), (1, 2)])
def test_group_by_group_is_xlas_grouped_convolution(size, stride):
    x = np.random.default_rng(0).normal(size=(2, 6, 5, 4)).astype(np.float32)
    plain = nn.Conv(6, (size, size), stride, feature_group_count=2)
    variables = plain.init(jax.random.key(0), x)
    quick = conv(6, size, stride, train=False, groups=2)
    assert_trees_close(quick.apply(variables, x), plain.apply(variables, x), 1e-6)
