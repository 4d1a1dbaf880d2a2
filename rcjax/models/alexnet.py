"""AlexNet as Caffe defines it, initialised as in the RC-CNN paper."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.errors import RcjaxError
from rcjax.models.network import Features, Layers, Network, dropout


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
        conv: Any = functools.partial(nn.Conv, kernel_init=nn.initializers.normal(0.01), **common)
        dense: Any = functools.partial(
            nn.Dense, kernel_init=nn.initializers.normal(0.005), **common
        )
        pool = functools.partial(nn.max_pool, window_shape=(3, 3), strides=(2, 2))
        unit = self.width // 3  # 32 channels in Caffe's.

        conv1 = conv(3 * unit, (11, 11), strides=4, padding="VALID", name="conv1")
        conv2 = conv(8 * unit, (5, 5), feature_group_count=2, name="conv2")
        conv3 = conv(12 * unit, (3, 3), name="conv3")
        conv4 = conv(12 * unit, (3, 3), feature_group_count=2, name="conv4")
        conv5 = conv(8 * unit, (3, 3), feature_group_count=2, name="conv5")
        fc6, fc7 = dense(128 * unit, name="fc6"), dense(128 * unit, name="fc7")
        fc8 = dense(self.num_classes, name="logits")

        def pooled_conv5(x: Array) -> Features:
            x = nn.relu(conv5(x))
            return {"unpooled": x, "": pool(x)}

        def drop(x: Array) -> Array:
            return dropout(x, self.make_rng("dropout"), example_ids) if train else x

        return {
            "conv1": lambda x: {"": pool(local_response_norm(nn.relu(conv1(x))))},
            "conv2": lambda x: {"": pool(local_response_norm(nn.relu(conv2(x))))},
            "conv3": lambda x: {"": nn.relu(conv3(x))},
            "conv4": lambda x: {"": nn.relu(conv4(x))},
            "conv5": pooled_conv5,
            "fc6": lambda x: {"": nn.relu(fc6(x.reshape(len(x), -1)))},
            "fc7": lambda x: {"": nn.relu(fc7(drop(x)))},
            "logits": lambda x: {"": fc8(drop(x))},
        }


def local_response_norm(x: Array) -> Array:
    """x / (1 + 1e-4 * m) ** 0.75, where m is the mean square of five neighbouring channels."""
    squares = jnp.pad(jnp.square(x.astype(jnp.float32)), ((0, 0), (0, 0), (0, 0), (2, 2)))
    mean_square = sum(squares[..., i : i + x.shape[-1]] for i in range(5)) / 5
    inverse_root = jax.lax.rsqrt(1 + 1e-4 * mean_square)
    return (x * inverse_root * jnp.sqrt(inverse_root)).astype(x.dtype)
