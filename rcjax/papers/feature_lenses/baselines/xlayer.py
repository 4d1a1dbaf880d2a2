"""The Xlayer baseline: one more residual block on a frozen host, trained with labels."""

import functools
from collections.abc import Collection

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from rcjax.changes.turns import TURNS
from rcjax.core import parallel
from rcjax.hosts.host import Host, Output
from rcjax.models.resnet import Block, ConvNorm
from rcjax.papers.feature_lenses.changes import SCALES, nearest_scale
from rcjax.papers.feature_lenses.frozen_host import (
    Encoded,
    LastBlock,
    answer_from,
    block_shapes,
    features_of,
)
from rcjax.training.step import Loss, Method, Variables


class ExtraBlocks(nn.Module):
    """As in the paper, one block serves all the turns and another both scales."""

    width: int
    bottleneck: bool

    @nn.compact
    def __call__(self, maps: dict[str, list[Array]], train: bool) -> dict[str, list[Array]]:
        conv_norm = functools.partial(ConvNorm, train=train, axis_name=parallel.AXIS)
        blocks = {
            kind: Block(self.width, 1, self.bottleneck, conv_norm, name=kind) for kind in maps
        }
        return {
            kind: [blocks[kind](nn.relu(x))["before_relu"] for x in maps[kind]] for kind in maps
        }


def xlayer(host: Host, changes: Collection[str]) -> Method:
    """Half of the loss is on upright images, and half on changed ones. Nothing finds the turn."""
    side, shapes = host.preprocessing.input_size.height, block_shapes(host)
    channels = shapes.output.shape[-1]
    width = shapes.inputs.shape[-1] - channels
    module = ExtraBlocks(width, bottleneck=width < channels)
    kinds = {
        kind: names
        for kind, names in {"turns": TURNS[1:], "scales": tuple(SCALES)}.items()
        if names[0] in changes
    }

    def init(key: Array) -> Variables:
        maps = {kind: [jnp.zeros(shapes.output.shape)] for kind in kinds}
        return dict(module.init(key, maps, train=False))

    def loss(variables: Variables, frozen: Variables, batch: Encoded, key: Array) -> Loss:
        terms, updates = {}, {}
        for kind, names in kinds.items():
            maps = [batch.blocks[name].output for name in ("none", *names)]
            # Turned and upright maps form one batch, so that its statistics are those kept.
            maps = [jnp.concatenate(maps)] if kind == "turns" else maps
            outputs, changed = module.apply(variables, {kind: maps}, True, mutable=["batch_stats"])
            updates[kind] = changed["batch_stats"][kind]
            logits = jnp.concatenate(
                [answer_from(host, frozen, x, {}).logits for x in outputs[kind]]
            )
            labels = jnp.tile(batch.label, 1 + len(names))
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
            losses = losses.reshape(1 + len(names), -1)
            terms[f"classification/{kind}"] = (losses[0] + losses[1:].mean(axis=0)) / 2
        return Loss(jnp.stack(list(terms.values())).sum(axis=0), terms, {"batch_stats": updates})

    def predict(variables: Variables, pixels: Array) -> Output:
        features = features_of(host, variables, pixels)
        is_small = nearest_scale(pixels.shape[1] / side, changes) != "none"
        kind = "scales" if is_small or "turns" not in kinds else "turns"
        own = {name: variables[name] for name in ("params", "batch_stats")}
        outputs = module.apply(own, {kind: [LastBlock.of(host, features).output]}, False)
        return answer_from(host, variables, jax.tree.leaves(outputs)[0], features)

    return Method(init, loss, predict)


def what_xlayer_reads(name: str, block: LastBlock) -> LastBlock:
    return block._replace(inputs=None)  # type: ignore[arg-type]
