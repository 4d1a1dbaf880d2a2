"""Feature Lenses: small modules that give a frozen host back its upright features."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from rcjax.changes.turns import TURNS
from rcjax.hosts.host import Findings, Host, Output
from rcjax.models.network import Features
from rcjax.papers.feature_lenses.changes import SCALES, nearest_scale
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


class Lenses:
    """One lens for each change but "none", and with every turn the classifier that picks one.

    The loss takes an `Encoded` batch, and never reads its labels.

    The classifier trains on equal shares of the four turns. `upright_prior` is the share of upright
    images that it should expect in use.
    """

    def __init__(
        self,
        host: Host,
        changes: Sequence[str],
        contrast: Contrast,
        groups: int,
        upright_prior: float,
        residual: bool = False,
        turn_gain: float = 1.0,
    ) -> None:
        self.host, self.contrast, self.upright_prior = host, contrast, upright_prior
        _, self.side, _, channels = block_shapes(host, host.preprocessing.crop).output.shape
        self.names = [name for name in changes if name != "none"]
        self.modules: dict[str, nn.Module] = {
            name: ScalingLens(channels, groups, self.side, residual)
            if name in SCALES
            else RotationLens(channels, groups, TURNS.index(name), residual)
            for name in self.names
        }
        if set(TURNS) <= set(changes):
            self.modules["turn"] = TurnClassifier(turn_gain)

    def method(self) -> Method:
        return Method(self.init, self.loss, self.predict)

    def run(self, name: str, variables: Variables, block: LastBlock) -> Array:
        params = variables["params"][_key(name)]
        return jnp.asarray(self.modules[name].apply({"params": params}, block))

    def init(self, key: Array) -> Variables:
        params, crop = {}, self.host.preprocessing.crop
        for number, (name, module) in enumerate(self.modules.items()):
            side = int(crop * SCALES[name]) if name in SCALES else crop
            block = jax.tree.map(jnp.zeros_like, block_shapes(self.host, side))
            params[_key(name)] = module.init(jax.random.fold_in(key, number), block)["params"]
        return {"params": params}

    def loss(self, variables: Variables, frozen: Variables, batch: Encoded, key: Array) -> Loss:
        terms = {
            f"lens/{x}": self.contrast(batch.target, self.run(x, variables, batch.blocks[x]))
            for x in self.names
        }
        total = jnp.stack(list(terms.values())).sum(axis=0)
        if "turn" in self.modules:
            logits = jnp.stack([self.run("turn", variables, batch.blocks[x]) for x in TURNS])
            turns = jnp.broadcast_to(jnp.arange(4)[:, None], logits.shape[:2])
            terms["turn"] = optax.softmax_cross_entropy_with_integer_labels(logits, turns).mean(0)
            terms["turn_accuracy"] = (logits.argmax(axis=-1) == turns).mean(axis=0)
            total += terms["turn"]
        return Loss(total, terms, {})

    def predict(self, variables: Variables, pixels: Array) -> Output:
        features = features_of(self.host, variables, pixels)
        ratio = pixels.shape[1] / self.host.preprocessing.crop
        return self.answer(variables, LastBlock.of(self.host, features), ratio, features)

    def answer(
        self, variables: Variables, block: LastBlock, ratio: float, features: Features
    ) -> Output:
        """For an input whose side is `ratio` of the host's. The output has `features` too."""
        scale, found = nearest_scale(ratio, self.modules), Findings()
        if scale != "none":
            repaired = self.run(scale, variables, block)
        elif "turn" in self.modules and block.output.shape[1] == self.side:
            # An upright image is judged like any other, and may be sent through a lens.
            prior = jnp.array([[self.upright_prior] + [(1 - self.upright_prior) / 3] * 3])
            turn = (self.run("turn", variables, block) + jnp.log(prior)).argmax(axis=-1)
            choices = [block.output, *(self.run(name, variables, block) for name in TURNS[1:])]
            repaired = jnp.stack(choices)[turn, jnp.arange(len(turn))]
            by_turn = [answer_from(self.host, variables, choice, {}).logits for choice in choices]
            found = Findings(turn=turn, logits_by_turn=jnp.stack(by_turn, axis=1))
        else:
            repaired = block.output
        output = answer_from(self.host, variables, repaired, features)
        return output._replace(findings=found._replace(repaired=nn.relu(repaired)))


def what_lenses_read(name: str, block: LastBlock) -> LastBlock:
    return block if name in SCALES else block._replace(output=None)  # type: ignore[arg-type]


def _key(name: str) -> str:
    """What checkpoints call a lens."""
    return {"half": "scale-1_2", "third": "scale-1_3"}.get(name, name)
