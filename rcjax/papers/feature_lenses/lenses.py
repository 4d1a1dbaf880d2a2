"""The lenses of the Feature Lenses paper, which stand in for the end of a ResNet's last block."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rcjax.core.geometry import resize, turn
from rcjax.papers.feature_lenses.frozen_host import LastBlock

Maps = Float[Array, "batch height width channels"]

_RANDOM = nn.initializers.lecun_normal()
# Groups that began at exactly zero would get equal gradients, and stay equal.
_NEARLY_ZERO = nn.initializers.variance_scaling(1e-6, "fan_in", "truncated_normal")


class MultigroupConv(nn.Module):
    """Eq. 1: a 1x1 convolution to several groups of maps, then their self-attentive sum."""

    channels: int
    groups: int
    kernel_init: nn.initializers.Initializer = _RANDOM

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        maps = nn.Dense(self.groups * self.channels, kernel_init=self.kernel_init, name="conv")(x)
        return _self_attentive_sum(maps.reshape(*x.shape[:-1], self.groups, self.channels))


def _self_attentive_sum(maps: Array) -> Array:
    return jnp.sum(jax.nn.softmax(maps, axis=-2) * maps, axis=-2)


class RotationLens(nn.Module):
    """Turns the features back by `quarters`, then corrects their channels.

    A `residual` lens adds to the host's own map, turned back, so it starts as the identity.
    """

    channels: int
    groups: int
    quarters: int
    residual: bool = False

    @nn.compact
    def __call__(self, block: LastBlock) -> Maps:
        aligned = turn(block.inputs, -self.quarters)
        start = _NEARLY_ZERO if self.residual else _RANDOM
        maps = MultigroupConv(self.channels, self.groups, start, name="multigroup")(aligned)
        return maps + turn(block.output, -self.quarters) if self.residual else maps


class ScalingLens(nn.Module):
    """Eq. 2: corrects the channels, enlarges the map to `side`, and mixes the host's own in.

    A `residual` lens adds to the host's own enlarged map instead, so it starts as that.
    """

    channels: int
    groups: int
    side: int
    residual: bool = False

    @nn.compact
    def __call__(self, block: LastBlock) -> Maps:
        start = _NEARLY_ZERO if self.residual else _RANDOM
        x = MultigroupConv(self.channels, self.groups, start, name="multigroup")(block.inputs)
        enlarged = Enlarge(self.side, name="enlarge")(x)
        own = resize(block.output, self.side, align_corners=True)
        if self.residual:
            return own + enlarged
        # Its gradient sums over every channel. Unscaled, SGD's first steps would saturate the
        # sigmoid and shut the learned branch off for good.
        share = nn.sigmoid(self.param("mix", nn.initializers.zeros, ()) / self.channels**0.5)
        return share * enlarged + (1 - share) * own


class Enlarge(nn.Module):
    """A 3x3 transposed convolution, trimmed evenly to `side`."""

    side: int

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        stride = 2 if 2 * x.shape[1] + 1 >= self.side else 3
        spare = stride * (x.shape[1] - 1) + 3 - self.side
        return _TransposedConv(stride, ((spare + 1) // 2, spare // 2), name="conv")(x)


class _TransposedConv(nn.Module):
    """Flax's 3x3 `ConvTranspose` as a matrix product, since XLA's trains very slowly on a CPU."""

    stride: int
    trim: tuple[int, int]

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        channels = x.shape[-1]
        kernel = self.param("kernel", _RANDOM, (3, 3, channels, channels))
        total = self.param("bias", nn.initializers.zeros, (channels,))[None, None, None]
        patches = jnp.einsum("nhwi,yxoi->yxnhwo", x, kernel)
        spread = [(at - self.trim[0], 2 - at - self.trim[1], self.stride - 1) for at in range(3)]
        for row, column in itertools.product(range(3), repeat=2):
            widths = (0, 0, 0), spread[row], spread[column], (0, 0, 0)
            total = total + jax.lax.pad(patches[row, column], 0.0, widths)
        return total


class TurnClassifier(nn.Module):
    """One linear layer, from a lens's input to the logits of 0 to 3 quarter turns.

    It shares the lenses' optimiser. A `gain` below 1 multiplies its input, and so slows it down.
    """

    gain: float = 1.0

    @nn.compact
    def __call__(self, block: LastBlock) -> Float[Array, "batch 4"]:
        flat = self.gain * block.inputs.reshape(len(block.inputs), -1)
        return nn.Dense(4, kernel_init=nn.initializers.zeros, name="logits")(flat)
