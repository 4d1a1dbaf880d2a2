"""Feature Lenses: small modules that give a frozen host back its upright features."""

from collections.abc import Collection

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array
from ml_collections import ConfigDict

from rcjax.changes.turns import TURNS
from rcjax.core.errors import RcjaxError
from rcjax.hosts.host import Findings, Host, Output
from rcjax.models.network import Features
from rcjax.papers.feature_lenses.changes import SCALES, nearest_scale
from rcjax.papers.feature_lenses.contrasts import contrast
from rcjax.papers.feature_lenses.frozen_host import (
    Encoded,
    LastBlock,
    answer_from,
    block_shapes,
    features_of,
)
from rcjax.papers.feature_lenses.lenses import RotationLens, ScalingLens, TurnClassifier
from rcjax.training.step import Loss, Method, Variables

_STORED_NAMES = {"half": "scale-1_2", "third": "scale-1_3"}  # As checkpoints have them.


class Lenses:
    """A lens for each change but "none", and with all four turns the classifier that picks one.

    `settings` is a config's `method` section. The loss never reads a batch's labels.

    The classifier trains on equal shares of the four turns. `upright_prior` is the share of upright
    images that it should expect in use.
    """

    def __init__(self, host: Host, changes: Collection[str], settings: ConfigDict) -> None:
        self.host, self.upright_prior = host, settings.upright_prior
        self.contrast, residual = contrast(settings), settings.start == "identity"
        _, self.side, _, channels = block_shapes(host).output.shape
        if "tac" in settings.loss.split("+") and settings.k > self.side**2:
            raise RcjaxError(
                f"method.k is {settings.k}, but the host's last map is only {self.side} x "
                f"{self.side}. Lower it, or use a host with a larger input."
            )
        self.names = [name for name in changes if name != "none"]
        self.modules: dict[str, nn.Module] = {
            name: ScalingLens(channels, settings.groups, self.side, residual)
            if name in SCALES
            else RotationLens(channels, settings.groups, TURNS.index(name), residual)
            for name in self.names
        }
        if set(TURNS) <= set(changes):
            self.modules["turn"] = TurnClassifier(settings.turn_gain)

    def method(self) -> Method:
        return Method(self.init, self.loss, self.predict)

    def run(self, name: str, variables: Variables, block: LastBlock) -> Array:
        """Applies one lens, or for "turn" the classifier."""
        params = variables["params"][_STORED_NAMES.get(name, name)]
        return jnp.asarray(self.modules[name].apply({"params": params}, block))

    def init(self, key: Array) -> Variables:
        params = {}
        for number, (name, module) in enumerate(self.modules.items()):
            block = jax.tree.map(jnp.zeros_like, block_shapes(self.host, SCALES.get(name, 1)))
            variables = module.init(jax.random.fold_in(key, number), block)
            params[_STORED_NAMES.get(name, name)] = variables["params"]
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
        ratio = pixels.shape[1] / self.host.preprocessing.input_size.height
        return self.answer(variables, LastBlock.of(self.host, features), ratio, features)

    def answer(
        self, variables: Variables, block: LastBlock, ratio: float, features: Features
    ) -> Output:
        """Picks a lens for an input whose side is `ratio` of the host's, and finishes the pass."""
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
