import flax.linen as nn
import jax
import numpy as np
import pytest

from rcjax.models.cpu_kernels import windows
from rcjax.models.cpu_kernels.convolution import conv
from tests.helpers import assert_trees_close

pytestmark = pytest.mark.every_jax


@pytest.mark.parametrize(
    ("shape", "size", "stride", "padded", "groups"),
    [
        ((2, 7, 6, 8), 5, 1, True, 2),
        ((2, 9, 8, 4), 3, 1, False, 1),
        ((5, 8, 7, 3), 3, 2, True, 1),
        ((2, 15, 16, 1), 7, 2, True, 1),
        ((2, 19, 22, 3), 11, 4, False, 1),
        ((2, 6, 5, 4), 1, 2, True, 2),
        ((2, 4, 5, 4), 1, 2, True, 1),
    ],
)
@pytest.mark.parametrize("wide", [6, 512])
def test_values_and_gradients_are_flaxs(shape, size, stride, padded, groups, wide, monkeypatch):
    monkeypatch.setattr(windows, "_WIDE", wide)
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    plain = nn.Conv(6, (size, size), stride, padded * (size // 2), feature_group_count=groups)
    kernel = np.random.default_rng(1).normal(0, 0.2, (size, size, shape[-1] // groups, 6))
    variables = {"params": {"kernel": np.float32(kernel), "bias": np.ones(6, np.float32)}}

    def outcome(layer):
        gradients = jax.grad(lambda v, x: (layer.apply(v, x) ** 2).mean(), argnums=(0, 1))
        return jax.jit(lambda *given: (layer.apply(*given), gradients(*given)))(variables, x)

    quick = conv(6, size, stride, train=True, padded=padded, groups=groups)
    assert_trees_close(outcome(quick), outcome(plain), 1e-5)


def test_outside_training_a_first_layer_has_a_forward_mode_derivative():
    x, variables = np.ones((1, 5, 5, 3), np.float32), {"params": {"kernel": np.ones((3, 3, 3, 2))}}
    layer = conv(2, 3, 2, use_bias=False)
    assert_trees_close(*jax.jvp(jax.jit(lambda x: layer.apply(variables, x)), (x,), (x,)), 1e-6)
