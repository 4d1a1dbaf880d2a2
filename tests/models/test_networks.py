import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rcjax.models import MODELS
from rcjax.models.alexnet import response_norm


def shapes(name, side, **options):
    network = MODELS[name](num_classes=1000, **options)
    return jax.eval_shape(network.init_with_output, jax.random.key(0), jnp.ones((1, side, side, 3)))


@pytest.mark.parametrize(
    ("name", "side", "published"),
    [
        ("alexnet", 227, 60_965_224),
        ("resnet18", 224, 11_689_512),
        ("resnet34", 224, 21_797_672),
        ("resnet50", 224, 25_557_032),
        ("resnet101", 224, 44_549_160),
    ],
)
def test_parameter_counts_are_caffes_and_torchvisions(name, side, published):
    assert sum(p.size for p in jax.tree.leaves(shapes(name, side)[1]["params"])) == published


def test_alexnet_has_the_papers_feature_maps():
    (_, features), _ = shapes("alexnet", 227)
    assert {name: feature.shape[1:] for name, feature in features.items()} == {
        "conv1": (27, 27, 96),
        "conv2": (13, 13, 256),
        "conv3": (13, 13, 384),
        "conv4": (13, 13, 384),
        "conv5/unpooled": (13, 13, 256),
        "conv5": (6, 6, 256),
        "fc6": (4096,),
        "fc7": (4096,),
        "logits": (1000,),
    }


def test_the_response_norm_is_caffes():
    x = np.random.default_rng(0).normal(0, 100, (2, 3, 3, 7)).astype(np.float32)
    sums = np.stack([np.square(x[..., max(c - 2, 0) : c + 3]).sum(-1) for c in range(7)], -1)
    np.testing.assert_allclose(jax.jit(response_norm)(x), x / (1 + 2e-5 * sums) ** 0.75, rtol=1e-5)


@pytest.mark.parametrize("name", ["small", "alexnet", "resnet18"])
def test_bfloat16_keeps_parameters_and_logits_in_float32(name):
    network = MODELS[name](num_classes=2)
    (logits, features), variables = shapes(name, max(network.min_input_size, 8), dtype=jnp.bfloat16)
    assert {x.dtype.name for x in jax.tree.leaves((logits, variables))} == {"float32"}
    for layer in (*network.conv_layers, network.embedding_layer):
        assert features[layer].dtype == jnp.bfloat16
        assert features[layer].size


@pytest.mark.parametrize(
    ("name", "layer"), [("small", "conv2"), ("alexnet", "conv4"), ("resnet18", "stage2")]
)
def test_running_in_two_parts_equals_running_whole(name, layer):
    network = MODELS[name](num_classes=3, width=6)
    x = np.random.default_rng(0).normal(size=(2, 67, 67, 3)).astype(np.float32)
    rng, like = np.random.default_rng(0), jax.eval_shape(network.init, jax.random.key(1), x)
    variables = jax.tree.map(lambda v: rng.uniform(0, 2 * v.shape[-1] / v.size, v.shape), like)

    def run(x, **span):
        return jax.jit(functools.partial(network.apply, **span))(variables, x)

    middle, early = run(x, until=layer)
    assert "logits" not in early
    np.testing.assert_allclose(run(middle, after=layer)[0], run(x)[0], rtol=1e-5)
