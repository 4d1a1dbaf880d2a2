"""Runs the lenses that older repairs try after the host, on pictures that seemed unchanged.

A router reads two of the host's maps and proposes a lens. That turns the first map back, corrects
it and the second, and the judge weighs the answer, as it does an angle's.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array

from rcjax.changes.turns import TURNS
from rcjax.core.backends import tuning
from rcjax.core.trees import rows
from rcjax.hosts.host import Findings, Host, Output, Tap, output_of
from rcjax.hosts.predictor import Predictor
from rcjax.models.network import Features
from rcjax.repairing.orienting import decision
from rcjax.repairing.orienting.cascade import cascade
from rcjax.repairing.orienting.decision import Try
from rcjax.repairing.orienting.encoder import averaged_down
from rcjax.repairing.orienting.judge import Judge
from rcjax.repairing.orienting.orienter import try_of
from rcjax.repairing.parts import Arrays
from rcjax.repairing.repair import Repair
from rcjax.repairing.restoring.poses import posed
from rcjax.repairing.scheduling import Wanted

_GRID = 7


class Site(NamedTuple):
    """The two taps whose maps a lens corrects, and the names of the taps that end in a ReLU."""

    first: Tap
    second: Tap
    rectified: tuple[str, ...]

    def activated(self, tap: Tap, x: Array) -> Array:
        return nn.relu(x) if tap.name in self.rectified else x


class TriedLenses(struct.PyTreeNode):
    """The arrays of `lenses` have a row for each of `names`."""

    site: Site = struct.field(pytree_node=False)
    names: tuple[str, ...] = struct.field(pytree_node=False)
    lenses: Arrays
    router: Arrays
    direction: Array
    judge: Judge
    thresholds: Array

    def __call__(self, host: Host, variables: Any, before: Output, wanted: Wanted) -> Any:
        """The number of each picture's lens, from 1 or 0 for none, and the output through it."""

        def attempt(own: Output, candidate: Array) -> tuple[Try, Features]:
            output = self._through(host, variables, rows(self.lenses, candidate - 1), own.features)
            return self._observe(host, output, own)[1], own.features | output.features

        layers = list(host.layer_shapes)
        later = layers[layers.index(self.site.first.name) :]  # Earlier maps are costly to carry.
        kept = {n: x for n, x in before.features.items() if n.removesuffix("/before_relu") in later}
        own = output_of(host, before.features)._replace(features=kept)
        proposed, outcome = self._observe(host, own, own)
        none = jnp.zeros(len(proposed), int)
        start = decision.with_try(decision.untried(proposed, outcome), none, outcome), own.features
        tries, features = cascade(
            self.judge, self.thresholds, attempt, own, start, wanted, tuning().chunk
        )
        lens, logits, embedding = decision.verdict(self.judge, tries)
        return lens, Output(logits, embedding, features)

    def _observe(self, host: Host, output: Output, own: Output) -> tuple[Array, Try]:
        """The router's log-probabilities, whose first is a further cue for the judge."""
        site, router = self.site, self.router
        maps = [site.activated(tap, tap.as_map(tap.read(output.features))) for tap in site[:2]]
        grids = [averaged_down(averaged_down(x, _GRID), maps[-1].shape[1]) for x in maps]
        x = (jnp.concatenate(grids, axis=-1) - router["mean"]) / router["spread"]
        x = nn.relu(_dense(router["reduce"], x) + router["position"])
        votes = _dense(router["vote"], nn.relu(_dense(router["context"], _with_neighbours(x, x))))
        routed = nn.log_softmax(votes.mean(axis=(1, 2)))
        moved = output._replace(embedding=output.embedding - own.embedding)
        outcome = try_of(host.task, moved, self.direction, routed[:, 0])
        return routed, outcome._replace(embedding=output.embedding)

    def _through(self, host: Host, variables: Any, lenses: Arrays, own: Features) -> Output:
        """The host's output for a batch, with a lens for each picture."""
        first, second, _ = self.site

        def resumed(tap: Tap, features: Features, new: Array, until: str | None) -> Features:
            value = tap.with_map(tap.read(features), new)
            x = self.site.activated(tap, value)
            return tap.features(value, x) | host.run(variables, x, after=tap.name, until=until)

        def correct(lens: Arrays, x: Array) -> Array:
            return _dense(lens["correction"], _with_neighbours(x, x @ lens["basis"]))

        turned = [
            jax.vmap(_posed)(tap.as_map(tap.read(own)), lenses["pose"]) for tap in self.site[:2]
        ]
        features = resumed(first, own, jax.vmap(correct)(lenses, turned[0]), second.name)
        both = jnp.concatenate([second.as_map(second.read(features)), turned[1]], axis=-1)
        touched_up = jax.vmap(_dense)(lenses["touch_up"], both)
        return output_of(host, features | resumed(second, features, touched_up, None))


@dataclasses.dataclass(frozen=True)
class RepairWithTries(Repair):
    tried: TriedLenses = None  # type: ignore[assignment]

    @property
    def changes(self) -> tuple[str, ...]:
        return *self.turns, *self.tried.names, *super().changes[len(self.turns) :]

    def predictor(self, report: dict[str, Any]) -> Predictor:
        model = super().predictor(report)
        finds_angles = bool(self.orienter or set(TURNS[1:]) & set(report["changes"]))
        variables = model.variables | {"tried": self.tried}
        return dataclasses.replace(
            model, variables=variables, finds_angles=finds_angles, rebuilt=None
        )

    def answer(self, variables: Any, pixels: Array, wanted: Wanted) -> Output:
        before = super().answer(variables, pixels, wanted)
        is_unchanged = before.findings.change == 0
        wanted = None if wanted is None else wanted & is_unchanged
        lens, after = variables["tried"](self.host, variables["host"], before, wanted)
        angles = [90 * TURNS.index(x) if x in TURNS else 0 for x in ("", *self.tried.names)]
        turns = np.array([0, *(-self.tried.lenses["pose"] % 4)], np.int32)
        turn, angle = jnp.array(turns)[lens], jnp.array(angles)[lens]
        found = Findings(len(self.turns) - 1 + lens, turn=turn, angle=angle)
        found = found._replace(confidence=jnp.zeros(len(lens)))
        pick = functools.partial(jax.vmap(jnp.where), is_unchanged & (lens > 0))
        after = after._replace(features=before.features | after.features, findings=found)
        return jax.tree.map(pick, after, before)


def _dense(layer: Arrays, x: Array) -> Array:
    return x @ layer["kernel"] + jnp.expand_dims(layer["bias"], range(x.ndim - 1))


def _posed(x: Array, pose: Array) -> Array:
    """`posed`, for one map and a pose that is known only as it runs."""
    grid = np.arange(x.shape[0] * x.shape[1]).reshape(1, *x.shape[:2])
    sources = jnp.asarray(np.concatenate([posed(grid, each) for each in range(8)]))
    return x.reshape(grid.size, -1)[sources[pose]]


def _with_neighbours(centre: Array, around: Array) -> Array:
    """Joins each position of `centre` to the eight positions round it in `around`."""
    height, width = centre.shape[-3:-1]
    padded = jnp.pad(around, [(0, 0)] * (around.ndim - 3) + [(1, 1), (1, 1), (0, 0)])
    offsets = [(i, j) for i in range(3) for j in range(3) if (i, j) != (1, 1)]
    shifted = [padded[..., i : i + height, j : j + width, :] for i, j in offsets]
    return jnp.concatenate([centre, *shifted], axis=-1)
