import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import rcjax
from rcjax.models import MODELS
from rcjax.papers.rccnn import baselines, networks
from tests.helpers import assert_trees_close, assert_trees_equal, tiny_config

KEY = jax.random.key(0)


def both(rewrite):
    """The plain network and the baseline, the baseline's variables, and some images."""
    plain = MODELS["small"](num_classes=3, width=6)
    network = plain.clone(rewrite=rewrite)
    x = np.random.default_rng(0).normal(size=(2, 12, 12, 1)).astype(np.float32)
    return plain, network, jax.jit(network.init)(KEY, x), x


def blob(sigma, side=63):
    y, x = np.ogrid[:side, :side]
    return np.exp(-((x - side // 2) ** 2 + (y - side // 2) ** 2) / (2 * sigma**2), dtype="f4")


def test_si_answers_a_pattern_alike_at_each_of_its_scales():
    kernel = (blob(3, 25) / blob(3, 25).sum() - blob(5, 25) / blob(5, 25).sum())[..., None, None]

    def convolve(x):
        return nn.Conv(1, (25, 25), use_bias=False).apply({"params": {"kernel": kernel}}, x)

    images = np.stack([blob(3.9 / scale) for scale in baselines._SCALES])[..., None]
    plain = convolve(images).max(axis=(1, 2, 3))
    invariant = jax.jit(baselines.over_scales, static_argnums=0)(convolve, images).max((1, 2, 3))
    assert plain.min() < 0.8 * plain.max()
    assert invariant.min() > 0.9 * invariant.max()


def test_si_is_the_maximum_over_scipys_resizings():
    rng = np.random.default_rng(0)
    image, kernel = rng.normal(size=(12, 12)), rng.normal(size=(3, 3))

    def zoom(x, side):
        return ndimage.zoom(x, side / len(x), order=1, mode="nearest", grid_mode=True)

    def convolve(x):
        layer = nn.Conv(1, (3, 3), use_bias=False)
        return layer.apply({"params": {"kernel": kernel[..., None, None]}}, x)

    sides = [round(12 * 2 ** (j / 3)) for j in range(-2, 4)]
    expected = [zoom(ndimage.correlate(zoom(image, n), kernel, mode="constant"), 12) for n in sides]
    found = baselines.over_scales(convolve, jnp.float32(image[None, :, :, None]))
    np.testing.assert_allclose(found[0, :, :, 0], np.max(expected, axis=0), atol=1e-4)


def test_si_has_the_plain_networks_parameters_and_shapes():
    plain, network, variables, x = both(baselines.scale_invariant)
    assert_trees_equal(variables, jax.jit(plain.init)(KEY, x))
    (_, ours), (_, theirs) = (jax.jit(n.apply)(variables, x) for n in (network, plain))
    assert jax.tree.map(np.shape, ours) == jax.tree.map(np.shape, theirs)
    assert (ours["conv1"] > theirs["conv1"] + 1e-2).any()
    assert (ours["conv1"] > theirs["conv1"] - 1e-3).all()  # The plain scale is among the six.
    assert np.isfinite(ours["logits"]).all()


def test_st_starts_as_the_identity_and_can_leave_it():
    plain, network, variables, x = both(baselines.SpatialTransformer(0.1))
    logits, features = jax.jit(network.apply)(variables, x)
    np.testing.assert_array_equal(features["warped"], x)
    assert_trees_close(logits, jax.jit(plain.apply)(variables, x)[0], 1e-6)
    gradient = jax.jit(jax.grad(lambda v: network.apply(v, x)[0][0, 0]))(variables)
    assert np.abs(gradient["params"]["localiser"]["Dense_1"]["bias"]).min() > 0

    variables["params"]["localiser"]["Dense_1"]["bias"] = jnp.array([-10.0, 10, 0, -10, -10, 0])
    warped = jax.jit(network.apply)(variables, x)[1]["warped"]
    np.testing.assert_allclose(warped, np.rot90(x, axes=(1, 2)), atol=1e-4)


def test_ti_is_the_plain_network_at_test_time_and_draws_once_per_batch_in_training():
    plain, network, variables, x = both(baselines.transform_invariant)
    assert_trees_equal(*(jax.jit(n.apply)(variables, x) for n in (network, plain)))

    @jax.jit
    def trained(key):
        twins = x[:1].repeat(2, axis=0)
        return network.apply(variables, twins, train=True, rngs={"dropout": key})[1]["conv1"]

    first, second = map(trained, jax.random.split(KEY))
    np.testing.assert_allclose(first[0], first[1], atol=1e-6)
    assert np.abs(first - second).max() > 1e-2


@pytest.mark.parametrize("name", ["si", "st", "ti"])
def test_each_keeps_the_shapes_of_alexnets_layers(name):
    config = rcjax.get_config(f"rccnn:imagenet,small,{name}")
    preprocessing = networks.make_preprocessing(config.data, channels=3)
    network, x = networks.make_network(config.model, 3, preprocessing), preprocessing.blank_input()

    def shapes(network):
        run = functools.partial(network.init_with_output, train=True)
        return jax.eval_shape(run, {"params": KEY, "dropout": KEY}, x)[0][1]

    assert network.rewrite
    assert shapes(network).items() >= shapes(network.clone(rewrite=None)).items()
    config.model.name = "resnet18"
    with pytest.raises(rcjax.RcjaxError, match="small or alexnet"):
        networks.make_network(config.model, 3, preprocessing)


@pytest.mark.slow
def test_a_baseline_trains_and_opens_with_its_own_layers(photos, tmp_path):
    results = rcjax.train_and_evaluate(tiny_config(photos, "rccnn:st"), tmp_path)
    assert results["top1"]["none"] > 0.8
    assert "localiser" in rcjax.load(tmp_path).variables["params"]
