import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy import ndimage, special

from rcjax import tac_loss
from rcjax.papers.feature_lenses.frozen_host import LastBlock
from rcjax.papers.feature_lenses.lenses import Enlarge, RotationLens, ScalingLens, TurnClassifier

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
BLOCK = LastBlock(*(RNG.normal(size=(2, 4, 4, c)).astype(np.float32) for c in (7, 5)))


def equation_1(params, x, groups):
    maps = np.stack(np.split(x @ params["conv"]["kernel"] + params["conv"]["bias"], groups, -1))
    return (special.softmax(maps, axis=0) * maps).sum(axis=0)


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_rotation_lens_turns_back_then_applies_equation_1(quarters):
    turned = BLOCK._replace(inputs=np.rot90(BLOCK.inputs, quarters, (1, 2)))
    output, variables = RotationLens(5, 3, quarters).init_with_output(KEY, turned)
    params = jax.device_get(variables["params"]["multigroup"])
    np.testing.assert_allclose(output, equation_1(params, BLOCK.inputs, 3), atol=1e-5)


def test_a_residual_lens_starts_as_the_hosts_own_map_put_back_and_its_groups_differ():
    turned = LastBlock(*(np.rot90(x, 1, (1, 2)) for x in BLOCK))
    output, variables = RotationLens(5, 3, 1, residual=True).init_with_output(KEY, turned)
    np.testing.assert_allclose(output, BLOCK.output, atol=5e-3)
    assert len(np.unique(variables["params"]["multigroup"]["conv"]["kernel"][0])) == 15
    output, _ = ScalingLens(5, 3, side=7, residual=True).init_with_output(KEY, BLOCK)
    bilinear = ndimage.zoom(BLOCK.output, (1, 7 / 4, 7 / 4, 1), order=1)
    np.testing.assert_allclose(output, bilinear, atol=5e-3)


def test_a_scaling_lens_is_equation_2():
    lens = ScalingLens(5, 3, side=7)
    params = jax.device_get(lens.init(KEY, BLOCK)["params"]) | {"mix": special.logit(0.25) * 5**0.5}
    corrected = equation_1(params["multigroup"], BLOCK.inputs, 3)
    enlarged = Enlarge(7).apply({"params": params["enlarge"]}, corrected)
    bilinear = ndimage.zoom(BLOCK.output, (1, 7 / 4, 7 / 4, 1), order=1)
    expected = 0.25 * enlarged + 0.75 * bilinear
    np.testing.assert_allclose(lens.apply({"params": params}, BLOCK), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("side", "target", "centre"), [(4, 7, 2), (3, 7, 3), (2, 4, 2), (4, 12, 4)]
)
def test_enlarging_an_impulse_stamps_the_kernel_as_pytorch_does(side, target, centre):
    impulse, kernel = np.zeros((1, side, side, 1)), np.arange(1.0, 10).reshape(3, 3)
    impulse[0, 1, 1] = 1
    params = {"conv": {"kernel": kernel[..., None, None], "bias": np.zeros(1)}}
    expected = np.zeros((target, target))
    expected[centre - 1 : centre + 2, centre - 1 : centre + 2] = kernel
    np.testing.assert_array_equal(
        Enlarge(target).apply({"params": params}, impulse)[0, ..., 0], expected
    )


def test_an_sgd_step_on_a_wide_scaling_lens_leaves_its_learned_branch_in_use():
    lens, maps = ScalingLens(512, 1, side=7), RNG.normal(size=(1, 4, 4, 512)).astype(np.float32)
    block, target = LastBlock(maps[..., :8], maps), ndimage.zoom(maps, (1, 1.75, 1.75, 1), order=1)
    params = jax.jit(lens.init)(KEY, block)["params"]
    gradient = jax.jit(jax.grad(lambda p: tac_loss(target, lens.apply({"params": p}, block)).sum()))
    stepped = params | {"mix": params["mix"] - 0.01 * gradient(params)["mix"]}
    before, after = (abs(gradient(p)["enlarge"]["conv"]["kernel"]).sum() for p in (params, stepped))
    assert after > before / 2


def test_the_turn_classifiers_gain_multiplies_its_input():
    rng = np.random.default_rng(0)
    inputs, kernel, bias = rng.normal(size=(3, 2, 2, 5)), rng.normal(size=(20, 4)), rng.random(4)
    variables = {"params": {"logits": {"kernel": kernel, "bias": bias}}}
    found = TurnClassifier(gain=0.25).apply(variables, LastBlock(inputs, None))
    np.testing.assert_allclose(found, inputs.reshape(3, 20) @ kernel / 4 + bias, atol=1e-5)


@pytest.mark.parametrize(("small", "stride", "padding"), [(4, 2, (1, 1)), (1, 3, (2, 3))])
def test_enlarging_starts_and_answers_as_flaxs_transposed_convolution(small, stride, padding):
    class Flaxs(nn.Module):
        @nn.compact
        def __call__(self, x):
            layout = (3, 3), (stride, stride), [padding] * 2
            return nn.ConvTranspose(3, *layout, transpose_kernel=True, name="conv")(x)

    x = np.random.default_rng(0).normal(size=(2, small, small, 3)).astype(np.float32)
    expected, _ = Flaxs().init_with_output(KEY, x)
    found, _ = Enlarge(expected.shape[1]).init_with_output(KEY, x)
    np.testing.assert_allclose(found, expected, atol=1e-5)
