"""A three-layer CNN for digits and thumbnails."""

import functools

import flax.linen as nn
from jaxtyping import Array

from rcjax.models.cpu_kernels.convolution import conv
from rcjax.models.cpu_kernels.pooling import max_pool
from rcjax.models.network import Features, Layers, Network


class SmallCNN(Network):
    """Three 3x3 convolutions, each pooled by 2, then one hidden fully connected layer."""

    width: int = 16

    conv_layers = ("conv3",)
    fc_layers = ("fc", "logits")
    embedding_layer = "fc"
    min_input_size = 8

    def layers(self, train: bool, example_ids: Array | None) -> Layers:
        def pooled_conv(name: str, channels: int, x: Array) -> Features:
            x = conv(channels, 3, dtype=self.dtype, name=name)(x)
            return {"": nn.relu(max_pool(x, 2))}

        def fc(x: Array) -> Features:
            x = nn.Dense(8 * self.width, dtype=self.dtype, name="fc")(x.reshape(len(x), -1))
            return {"": nn.relu(x)}

        return {
            "conv1": functools.partial(pooled_conv, "conv1", self.width),
            "conv2": functools.partial(pooled_conv, "conv2", 2 * self.width),
            "conv3": functools.partial(pooled_conv, "conv3", 4 * self.width),
            "fc": fc,
            **self.head(),
        }
