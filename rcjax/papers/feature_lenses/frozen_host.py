"""Runs a frozen ResNet up to its last block, and on from there, for the lenses and for Xlayer.

The host's variables are under "host", among the frozen ones.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.changes.change import Change
from rcjax.core.errors import RcjaxError
from rcjax.data.loader import Batch
from rcjax.hosts.host import Host, Output, output_of
from rcjax.models.network import Features
from rcjax.papers.feature_lenses.changes import CHANGES, apply_change, size_after
from rcjax.training.step import Variables

_PARTS = ("inner", "shortcut", "before_relu")  # What a residual block offers beside its output.


class LastBlock(NamedTuple):
    """What a lens sees of the host.

    Attributes:
      inputs: the paper's [x2, x0]: the last convolution's input, joined to the shortcut.
      output: the block's output, before its ReLU.
    """

    inputs: Array
    output: Array

    @classmethod
    def of(cls, host: Host, features: Features) -> "LastBlock":
        inner, shortcut, output = (
            features[f"{host.taps[-1].name}/{part}"].astype(jnp.float32) for part in _PARTS
        )
        return cls(jnp.concatenate([inner, shortcut], axis=-1), output)


class Encoded(NamedTuple):
    """A batch as the host sees it: upright, and after each change."""

    target: Array  # The last block's output for the upright image, before its ReLU.
    blocks: dict[str, LastBlock]
    label: Array


Encode = Callable[[Variables, Batch], Encoded]


def check_takes_lenses(host: Host) -> None:
    """Refuses a host that is not a ResNet with a square input."""
    offered = jax.eval_shape(host.run, host.variables, host.preprocessing.blank_input())
    if not host.taps or any(f"{host.taps[-1].name}/{part}" not in offered for part in _PARTS):
        raise RcjaxError(
            "The paper's lenses need a ResNet, as they replace the end of a residual block, and "
            "this host has none. `rcjax repair` takes other networks."
        )
    if not (size := host.preprocessing.input_size).is_square:
        raise RcjaxError(f"The paper's lenses need a square input, not {size}. Use `rcjax repair`.")


def features_of(host: Host, variables: Variables, pixels: Array) -> Features:
    """The host's features up to its last tap."""
    x = host.preprocessing.normalise(pixels)
    return host.run(variables["host"], x, until=host.taps[-1].name)


def answer_from(host: Host, variables: Variables, before_relu: Array, features: Features) -> Output:
    """Runs the rest of the host, with `before_relu` in place of its last block's own result."""
    tap, value = host.taps[-1], nn.relu(before_relu)
    later = host.run(variables["host"], value, after=tap.name)
    return output_of(host, features | tap.features(before_relu, value) | later)


def block_shapes(host: Host, fraction: float = 1) -> LastBlock:
    """The shapes of the last block's values, for one image of that fraction of the host's side."""
    side = int(fraction * host.preprocessing.input_size.height)
    pixels = jax.ShapeDtypeStruct((1, side, side, host.preprocessing.channels), jnp.float32)
    return jax.eval_shape(
        lambda variables, pixels: LastBlock.of(host, features_of(host, variables, pixels)),
        {"host": host.variables},
        pixels,
    )


def encoder(
    host: Host,
    changes: Mapping[str, Change],
    seed: int,
    keep: Callable[[str, LastBlock], LastBlock] = lambda name, block: block,
) -> Encode:
    """Runs the host on each change of each image; `keep` drops what a method won't read.

    An example's random angles are the same in every epoch, as in the MNIST-rot data set. So the
    result depends on the example alone, and can be cached.
    """

    def encode(frozen: Variables, batch: Batch) -> Encoded:
        upright = host.preprocessing.centre_crop(batch.image)
        views = {CHANGES["none"]: upright}
        for change in changes.values():
            views[change], _ = apply_change(change, upright, jax.random.key(seed), batch.index)

        blocks: dict[Change, LastBlock] = {}
        for size in set(map(size_after, views)):  # One pass, and one compile, per size.
            alike = [change for change in views if size_after(change) == size]
            pixels = jnp.concatenate([views[change] for change in alike])
            inputs, output = LastBlock.of(host, features_of(host, frozen, pixels))
            parts = map(LastBlock, jnp.split(inputs, len(alike)), jnp.split(output, len(alike)))
            blocks.update(zip(alike, parts, strict=True))
        kept = {name: keep(name, blocks[change]) for name, change in changes.items()}
        return Encoded(blocks[CHANGES["none"]].output, kept, batch.label)

    return encode
