"""AlexNet as Caffe defines it, initialised as in the RC-CNN paper."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.core.errors import RcjaxError
from rcjax.models.cpu_kernels.convolution import conv
from rcjax.models.cpu_kernels.pooling import max_pool
from rcjax.models.network import Features, Layers, Network, dropout


def response_norm(x: Array) -> Array:
    """x / (1 + 1e-4 * m) ** 0.75, where m is the mean square of five neighbouring channels."""
    squares, margins = jnp.square(x.astype(jnp.float32)), ((0, 0), (0, 0), (0, 0), (2, 2))
    sums = jax.lax.reduce_window(squares, 0.0, jax.lax.add, (1, 1, 1, 5), (1, 1, 1, 1), margins)
    inverse_root = jax.lax.rsqrt(1 + 1e-4 / 5 * sums)  # Two roots are quicker than one power.
    return (x * inverse_root * jnp.sqrt(inverse_root)).astype(x.dtype)


class AlexNet(Network):
    """60,965,224 parameters for 1,000 classes at 227 pixels.

    As in the paper, conv1, conv2 and conv5 are taken after pooling, and fc6 and fc7 before
    dropout. The paper's fc8 is "logits".
    """

    width: int = 96

    conv_layers = ("conv3", "conv4", "conv5")
    fc_layers = ("fc6", "fc7", "logits")
    embedding_layer = "conv5/unpooled"
    min_input_size = 67

    def layers(self, train: bool, example_ids: Array | None) -> Layers:
        if self.width % 6:
            raise RcjaxError("AlexNet's width must be a multiple of 6, to split into its groups.")
        common: dict[str, Any] = {"dtype": self.dtype, "bias_init": nn.initializers.constant(0.1)}
        whole: Any = functools.partial(
            conv, train=train, kernel_init=nn.initializers.normal(0.01), **common
        )
        dense: Any = functools.partial(
            nn.Dense, kernel_init=nn.initializers.normal(0.005), **common
        )
        pool = functools.partial(max_pool, size=3)
        halves = functools.partial(whole, groups=2)
        unit = self.width // 3  # 32 channels in Caffe's.

        conv1 = whole(3 * unit, 11, stride=4, padded=False, name="conv1")
        conv2 = halves(8 * unit, 5, name="conv2")
        conv3 = whole(12 * unit, 3, name="conv3")
        conv4 = halves(12 * unit, 3, name="conv4")
        conv5 = halves(8 * unit, 3, name="conv5")
        fc6, fc7 = dense(128 * unit, name="fc6"), dense(128 * unit, name="fc7")
        fc8 = dense(self.num_classes, name="logits")

        def pooled_conv5(x: Array) -> Features:
            x = nn.relu(conv5(x))
            return {"unpooled": x, "": pool(x)}

        def drop(x: Array) -> Array:
            return dropout(x, self.make_rng("dropout"), example_ids) if train else x

        return {
            "conv1": lambda x: {"": pool(response_norm(nn.relu(conv1(x))))},
            "conv2": lambda x: {"": pool(response_norm(nn.relu(conv2(x))))},
            "conv3": lambda x: {"": nn.relu(conv3(x))},
            "conv4": lambda x: {"": nn.relu(conv4(x))},
            "conv5": pooled_conv5,
            "fc6": lambda x: {"": nn.relu(fc6(x.reshape(len(x), -1)))},
            "fc7": lambda x: {"": nn.relu(fc7(drop(x)))},
            "logits": lambda x: {"": fc8(drop(x))},
        }
