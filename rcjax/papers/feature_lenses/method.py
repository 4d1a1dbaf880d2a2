"""Feature Lenses: small modules that give a frozen host back its upright features."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from rcjax.changes.shrinking import SCALES
from rcjax.changes.turns import TURNS
from rcjax.hosts.host import Findings, Host, Output
from rcjax.papers.feature_lenses.changes import nearest_scale
from rcjax.papers.feature_lenses.contrasts import Contrast
from rcjax.papers.feature_lenses.frozen_host import (
    Encoded,
    LastBlock,
    answer_from,
    block_shapes,
    features_of,
)
from rcjax.papers.feature_lenses.lenses import RotationLens, ScalingLens, TurnClassifier
from rcjax.training.step import Loss, Method, Variables


def lenses(
    host: Host,
    changes: Sequence[str],
    contrast: Contrast,
    groups: int,
    upright_prior: float,
    residual: bool = False,
) -> Method:
    """One lens for each change but "none", and with turns the classifier that picks among them.

    The loss takes an `Encoded` batch, and never reads its labels.

    The classifier trains on equal shares of the four turns. `upright_prior` is the share of upright
    images that it should expect in use.
    """
    crop = host.preprocessing.crop
    _, side, _, channels = block_shapes(host, crop).output.shape
    modules: dict[str, nn.Module] = {}
    for name in changes:
        if name in SCALES:
            modules[name] = ScalingLens(channels, groups, side, residual)
        elif name != "none":
            modules[name] = RotationLens(channels, groups, TURNS.index(name), residual)
    lens_names = list(modules)
    has_turns = "rot90" in modules
    if has_turns:
        modules["turn"] = TurnClassifier()

    def run(name: str, variables: Variables, block: LastBlock) -> Array:
        return jnp.asarray(modules[name].apply({"params": variables["params"][_key(name)]}, block))

    def init(key: Array) -> Variables:
        params = {}
        for number, (name, module) in enumerate(modules.items()):
            shapes = block_shapes(
                host, int(crop * SCALES[name].strength) if name in SCALES else crop
            )
            block = jax.tree.map(jnp.zeros_like, shapes)
            params[_key(name)] = module.init(jax.random.fold_in(key, number), block)["params"]
        return {"params": params}

    def loss(variables: Variables, frozen: Variables, batch: Encoded, key: Array) -> Loss:
        terms = {
            f"lens/{name}": contrast(batch.target, run(name, variables, batch.blocks[name]))
            for name in lens_names
        }
        total = jnp.stack(list(terms.values())).sum(axis=0)
        if has_turns:
            logits = jnp.stack([run("turn", variables, batch.blocks[name]) for name in TURNS])
            turns = jnp.broadcast_to(jnp.arange(4)[:, None], logits.shape[:2])
            terms["turn"] = optax.softmax_cross_entropy_with_integer_labels(logits, turns).mean(0)
            terms["turn_accuracy"] = (logits.argmax(axis=-1) == turns).mean(axis=0)
            total += terms["turn"]
        return Loss(total, terms, {})

    def predict(variables: Variables, pixels: Array) -> Output:
        features = features_of(host, variables, pixels)
        block = LastBlock.of(host, features)
        scale, found = nearest_scale(pixels.shape[1] / crop, modules), Findings()
        if scale != "none":
            repaired = run(scale, variables, block)
        elif has_turns and block.output.shape[1] == side:
            # An upright image is judged like any other, and may be sent through a lens.
            log_prior = jnp.log(jnp.array([[upright_prior] + [(1 - upright_prior) / 3] * 3]))
            turn = (run("turn", variables, block) + log_prior).argmax(axis=-1)
            choices = [block.output, *(run(name, variables, block) for name in TURNS[1:])]
            repaired = jnp.stack(choices)[turn, jnp.arange(len(turn))]
            by_turn = [answer_from(host, variables, choice, {}).logits for choice in choices]
            found = Findings(turn=turn, logits_by_turn=jnp.stack(by_turn, axis=1))
        else:
            repaired = block.output
        output = answer_from(host, variables, repaired, features)
        return output._replace(findings=found._replace(repaired=nn.relu(repaired)))

    return Method(init, loss, predict)


def what_lenses_read(name: str, block: LastBlock) -> LastBlock:
    return block if name in SCALES else block._replace(output=None)  # type: ignore[arg-type]


def _key(name: str) -> str:
    """A checkpoint stores a parameter under a path made of its keys."""
    return name.replace("/", "_")
