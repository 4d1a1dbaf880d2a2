"""What a TPU or a GPU would be given to compile. Lowering needs neither."""

import re

import jax
import jax.numpy as jnp
import optax
import pytest

import rcjax
from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.data.dataset import Source
from rcjax.papers.feature_lenses import variants as lens_methods
from rcjax.papers.rccnn import networks
from rcjax.papers.rccnn.method import rccnn as make_rccnn
from rcjax.papers.rccnn.setup import consistency_weights
from rcjax.papers.rccnn.views import Views
from rcjax.training.cache import encoding_each_step
from rcjax.training.step import TrainState, make_step
from tests.helpers import random_batch

PLATFORMS = ("tpu", "cuda")
SOURCE = Source(tuple("abc"), 3, train=None)


def lowered(function, *arguments):
    exported = jax.export.export(jax.jit(function), platforms=PLATFORMS)(*arguments)
    assert exported.platforms == PLATFORMS
    return exported.mlir_module()


def imprecise(module):
    """The operations that an accelerator would carry out with fewer than float32's bits."""
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", module)
    return [op for op in products if "HIGHEST" not in op] + re.findall(r"b?f16>", module)


def lower_both_steps(method, frozen, batch, crop):
    optimizer = optax.sgd(0.1, momentum=0.9)
    variables = jax.eval_shape(method.init, jax.random.key(0))
    state = TrainState(jnp.int32(0), variables, jax.eval_shape(optimizer.init, variables["params"]))
    train = lowered(make_step(method, optimizer, seed=0), state, frozen, batch)
    assert "all_reduce" in train and "stablehlo.convolution" in train

    def predict(variables, pixels):
        return method.predict(variables, pixels).logits

    pixels = jax.ShapeDtypeStruct((8, crop, crop, 3), jnp.float32)
    assert "tensor<8x3xf32>" in lowered(predict, variables | frozen, pixels)


def imagenet(variant, **model):
    config = rcjax.get_config(f"rccnn:imagenet,{variant}")
    config.model.update(dtype="bfloat16", **model)
    return config, networks.untrained(config, SOURCE)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["conv+fc", "si", "st", "ti"])
def test_alexnet_lowers(variant):
    config, model = imagenet(variant)
    views = Views(model.preprocessing, TRAIN_TRANSFORMS["RTS"], config.method.views, mirror=True)
    weights = consistency_weights(config.method, model.network, model.preprocessing)
    method = make_rccnn(model.network, views, weights)
    lower_both_steps(method, {}, random_batch(8, 256, 3), 227)


@pytest.mark.slow
def test_lenses_lower():
    _, host = imagenet("plain", name="resnet18")
    method, encode = lens_methods.make_method(rcjax.get_config("lenses:imagenet"), host)
    frozen, batch = {"host": host.variables}, random_batch(8, 256, 3)
    lower_both_steps(encoding_each_step(method, encode), frozen, batch, 227)


def test_the_views_coordinates_have_full_precision():
    views = Views(imagenet("RTS")[1].preprocessing, TRAIN_TRANSFORMS["RTS"], mirror=True)
    module = lowered(views, random_batch(8, 256, 3), jax.random.key(0))
    assert "HIGHEST" in module and not imprecise(module)
    assert imprecise(lowered(jnp.matmul, jnp.eye(3), jnp.eye(3)))
