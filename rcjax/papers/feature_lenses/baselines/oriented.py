"""Feature Lenses' baselines that are invariant to turns by construction. Both work at 32 pixels."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.core.geometry import Affine, resize, warp
from rcjax.models.cpu_kernels.convolution import convolve
from rcjax.models.cpu_kernels.pooling import max_pool
from rcjax.models.network import Features, Layers, Network, dropout
from rcjax.models.small_cnn import SmallCNN

SIDE = 32
ORIENTATIONS = 8

_RING = np.array([0, 3, 6, 7, 8, 5, 2, 1])  # A 3x3 kernel's outer taps, counter-clockwise.


class OrientedConv(nn.Module):
    """Active rotating filters. A channel's index is orientation * filters + filter.

    A quarter turn of the input turns the output, and moves it two places along the orientations.

    Attributes:
      filters: each gives one map per orientation.
      input_orientations: 1 for an image.
    """

    filters: int
    input_orientations: int = ORIENTATIONS

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (3, 3, x.shape[-1], self.filters)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.filters,))
        taps = kernel.reshape(9, self.input_orientations, -1, self.filters)

        def turned(places: int) -> Array:
            source = np.arange(9)
            source[_RING] = np.roll(_RING, places)
            return jnp.roll(taps[source], places, axis=1).reshape(shape)

        copies = jnp.concatenate([turned(places) for places in range(ORIENTATIONS)], axis=-1)
        return convolve(x, copies.astype(x.dtype), 1, 1) + jnp.tile(bias, (1, 1, 1, ORIENTATIONS))


def align(x: Float[Array, "batch orientations filters"]) -> Array:
    """ORAlign: rolls each filter's responses, so that the strongest comes first."""
    order = x.argmax(axis=1, keepdims=True) + jnp.arange(ORIENTATIONS).reshape(1, -1, 1)
    return jnp.take_along_axis(x, order % ORIENTATIONS, axis=1)


class ORN(Network):
    """An oriented response network: four layers of rotating filters, ORAlign, one hidden layer."""

    width: int = 10

    embedding_layer = "fc"

    def layers(self, train: bool, example_ids: Array | None) -> Layers:
        # The maps are 16, 8, 3 and 1 wide. Only even ones are pooled, so quarter turns are exact.
        def block(number: int, x: Array) -> Features:
            orientations = ORIENTATIONS if number > 1 else 1
            x = OrientedConv(self.width << (number - 1), orientations, name=f"conv{number}")(x)
            x = x[:, 1:-1, 1:-1] if number > 2 else x
            return {"": nn.relu(max_pool(x, 2) if number < 4 else x)}

        def fc(x: Array) -> Features:
            x = align(x.reshape(len(x), ORIENTATIONS, -1)).reshape(len(x), -1)
            return {"": nn.relu(nn.Dense(1024, name="fc")(x))}

        def logits(x: Array) -> Features:
            x = dropout(x, self.make_rng("dropout"), example_ids) if train else x
            return {"": nn.Dense(self.num_classes, name="logits")(x)}

        return {
            "conv1": lambda x: block(1, resize(x, SIDE)),
            **{f"conv{number}": functools.partial(block, number) for number in (2, 3, 4)},
            "fc": fc,
            "logits": logits,
        }


class BackRotatedConv(nn.Module):
    """Convolves with turned copies of each filter, turns each map back, and takes the maximum."""

    filters: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (5, 5, x.shape[-1], self.filters)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.filters,))

        def response(radians: float) -> Array:
            copy = warp(kernel.reshape(5, 5, -1), Affine.rotation(radians)).reshape(shape)
            return warp(
                convolve(x, copy.astype(x.dtype), 1, len(copy) // 2), Affine.rotation(-radians)
            )

        angles = 2 * np.pi * np.arange(ORIENTATIONS) / ORIENTATIONS
        return jax.lax.map(response, angles).max(axis=0) + bias.reshape(1, 1, 1, -1)


class BackRotationCNN(SmallCNN):
    """RP_RF_1, reconstructed from its abstract: the small CNN, with another first layer."""

    width: int = 32

    def layers(self, train: bool, example_ids: Array | None) -> Layers:
        def conv1(x: Array) -> Features:
            x = BackRotatedConv(self.width, name="conv1")(resize(x, SIDE))
            return {"": nn.relu(max_pool(x, 2))}

        return {**super().layers(train, example_ids), "conv1": conv1}
