"""What the methods that build on a frozen ResNet share: running it up to its last block, and on.

They find the host's variables under "host", in `frozen`.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.data.loader import Batch
from rcjax.hosts.host import Host
from rcjax.hosts.predictor import Output, run_network
from rcjax.models.network import Features
from rcjax.papers.feature_lenses.changes import Change
from rcjax.papers.feature_lenses.lenses import LAST_STAGE, LastBlock
from rcjax.training.step import Variables


class Encoded(NamedTuple):
    """A batch as the host sees it: upright, and after each change."""

    target: Array  # The last block's output for the upright image, before its ReLU.
    blocks: dict[str, LastBlock]
    label: Array


Encode = Callable[[Variables, Batch], Encoded]


def features_of(host: Host, variables: Variables, pixels: Array) -> Features:
    """The host's features up to its last stage."""
    x = host.preprocessing.normalise(pixels)
    return run_network(host.network, variables["host"], x, until=LAST_STAGE)[1]


def finish(host: Host, variables: Variables, before_relu: Array, features: Features) -> Output:
    """The host's answer, had its last block computed `before_relu`."""
    last = nn.relu(before_relu)
    logits, later = run_network(host.network, variables["host"], last, after=LAST_STAGE)
    features = {**features, f"{LAST_STAGE}/before_relu": before_relu, LAST_STAGE: last, **later}
    return Output(logits, later["pooled"].astype(jnp.float32), features)


def block_shapes(host: Host, side: int) -> LastBlock:
    """The shapes of the last block's values, for one image of `side` pixels."""
    pixels = jax.ShapeDtypeStruct((1, side, side, host.preprocessing.channels), jnp.float32)
    return jax.eval_shape(
        lambda variables, pixels: LastBlock.of(features_of(host, variables, pixels)),
        {"host": host.variables},
        pixels,
    )


def encoder(
    host: Host,
    changes: Mapping[str, Change],
    seed: int,
    keep: Callable[[str, LastBlock], LastBlock],
) -> Encode:
    """Runs the host on each change of each image; `keep` drops what a method won't read.

    An example's random angles are the same in every epoch, as in the MNIST-rot data set. So the
    result depends on the example alone, and can be cached.
    """

    def encode(frozen: Variables, batch: Batch) -> Encoded:
        upright = host.preprocessing.centre_crop(batch.image).astype(jnp.float32)
        views = {Change(): upright}
        for change in changes.values():
            views[change], _ = change.apply(upright, jax.random.key(seed), batch.index)

        blocks: dict[Change, LastBlock] = {}
        for shrink in {change.shrink for change in views}:  # One pass, and one compile, per size.
            alike = [change for change in views if change.shrink == shrink]
            pixels = jnp.concatenate([views[change] for change in alike])
            inputs, output = LastBlock.of(features_of(host, frozen, pixels))
            parts = map(LastBlock, jnp.split(inputs, len(alike)), jnp.split(output, len(alike)))
            blocks.update(zip(alike, parts, strict=True))
        kept = {name: keep(name, blocks[change]) for name, change in changes.items()}
        return Encoded(blocks[Change()].output, kept, batch.label)

    return encode
