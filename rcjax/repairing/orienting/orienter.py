"""The orienter: finds how each picture is turned, and runs the host on it turned back."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from rcjax.core.geometry import Affine
from rcjax.hosts.host import Output, blank_output, output_of
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.hosts.tasks import Task
from rcjax.models.network import Features
from rcjax.repairing.orienting import decision, framing
from rcjax.repairing.orienting.angles import NEAR, Candidates, Turns, apart
from rcjax.repairing.orienting.cascade import State, cascade
from rcjax.repairing.orienting.decision import Tries, Try
from rcjax.repairing.orienting.guide import Guide, belief_of, reconsidered
from rcjax.repairing.orienting.judge import Evidence, Judge
from rcjax.repairing.orienting.pixels import Pictures, angles_undone, quarters_undone
from rcjax.repairing.parts import storable
from rcjax.repairing.restoring.restorer import Gated, RestoredHost
from rcjax.repairing.scheduling import Wanted

# A judge is too sure on new photos, as the few that it is fitted on also chose its guides.
TEMPERATURE = 1.2
_NEVER = 2  # No try is worth so much.


class Oriented(NamedTuple):
    """The host's output, and what was found in each picture.

    Attributes:
      turn: its place in ("none", *names).
      angle: in degrees.
      confidence: the probability that the angle is right.
    """

    output: Output
    turn: Int[Array, "batch"]
    angle: Int[Array, "batch"]
    confidence: Float[Array, "batch"]


def unturned(output: Output) -> Oriented:
    """For pictures whose angle nothing looked for."""
    zeros = jnp.zeros(len(output.logits), int)
    return Oriented(output, zeros, zeros, zeros.astype(jnp.float32))


@storable("orienter")
class Orienter(struct.PyTreeNode):
    """The guide proposes angles, the host tries the likeliest, and the judge says when to stop.

    Attributes:
      turns: those that are expected.
      direction: from the embeddings of turned pictures to those of upright ones.
      thresholds: what a further try must be worth; see `decision.next_try`.
      upright_odds: added to the log-probability of no turn, as turning an upright photo is the
        worse mistake.
      fills: 1, or 2 to run the host with each filling of the corners, as their errors differ.
      host_first: whether the first try is always no turn. The guide then reads that pass of the
        host, and costs none of its own.
      small: a cheap guide, which picks the first try. The other is then asked only about the
        pictures on which a second try would be worth making. It is for quarter turns alone.
    """

    turns: Turns = struct.field(pytree_node=False)
    guide: Guide
    judge: Judge
    direction: Float[Array, "dimensions"]
    thresholds: Float[Array, "2"]
    upright_odds: Float[Array, ""]
    fills: int = struct.field(pytree_node=False, default=1)
    host_first: bool = struct.field(pytree_node=False, default=False)
    small: Guide | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.turns.names

    def __call__(self, model: RestoredHost, pictures: Gated, wanted: Wanted) -> Oriented:
        (degrees, belief), first = self.propose(model, pictures, wanted)

        def attempt(inputs: tuple[Gated, Array], candidate: Array) -> tuple[Try, Features]:
            angle = inputs[1][jnp.arange(len(candidate)), candidate]
            output = self.turned_back(model, inputs[0], angle)
            return self.observe(model.host.task, output), output.features

        outcome = self.observe(model.host.task, first)
        tries = decision.untried(belief, like=outcome)
        if self.host_first:
            tries = decision.with_try(tries, jnp.zeros(len(belief), int), outcome)

        def go_on(state: State, thresholds: Array, most: int) -> State:
            inputs, fixed_tries = (pictures, degrees), most if model.is_static else None
            return cascade(
                self.judge, thresholds, attempt, inputs, state, wanted, model.chunk, fixed_tries
            )

        features = first.features
        if self.small:
            tries, features = go_on((tries, features), jnp.ones(2) * _NEVER, most=1)
            tries = self._reconsidered(model, pictures, tries, wanted)
        most = belief.shape[1] - bool(self.host_first or self.small)
        tries, features = go_on((tries, features), self.thresholds, most)
        winner, logits, embedding = decision.verdict(self.judge, tries)
        output = Output(logits, embedding, features)
        angle = degrees[jnp.arange(len(winner)), winner]
        if isinstance(task := model.host.task, SpatialTask):  # Its tries can't be averaged.
            head, back = output.features["logits"], self._undoing(model, pictures, angle).inverse()
            head = jax.vmap(jnp.where)(angle > 0, task.moved(head, back), head)
            output = output_of(model.host, output.features | {"logits": head})
        turn = jnp.where(angle > 0, self.turns.place_of(winner, angle), 0)
        return Oriented(output, turn, angle, self._confidence(tries.evidence, degrees, angle))

    def propose(
        self, model: RestoredHost, pictures: Gated, wanted: Wanted
    ) -> tuple[Candidates, Output]:
        """The angles to try, and the host's output so far: zeros, unless it goes first."""
        if self.host_first:
            output = model.answer(pictures)
            belief = self.guide.from_features(output.features)
        else:
            output = blank_output(model.host, len(pictures.pixels))
            # The guide sees corrected pixels, as it can be blind in the dark.
            belief = belief_of(self.small or self.guide, model, model.corrected(pictures), wanted)
        return self.turns.candidates(belief, self.upright_odds), output

    def turned_back(self, model: RestoredHost, pictures: Gated, degrees: Array) -> Output:
        """The host's output, once each picture is turned back by its degrees."""
        pixels, fit = pictures.pixels, model.host.preprocessing
        if self._is_exact(model):
            return model.answer(pictures._replace(pixels=quarters_undone(pixels, degrees)))
        if isinstance(model.host.task, SpatialTask):
            upright = framing.warped(fit, pixels, self._undoing(model, pictures, degrees))
            return model.answer(pictures._replace(pixels=upright))
        views = [angles_undone(pixels, degrees, reflect=bool(n)) for n in range(self.fills)]
        return _mean_answer(model, views, pictures.stack)

    def observe(self, task: Task, output: Output) -> Try:
        """What a try tells the judge. A guide that reads the host can check every try for free."""
        further = [self.guide.from_features(output.features)[:, 0]] if self.host_first else []
        return try_of(task, output, self.direction, *further)

    def _reconsidered(
        self, model: RestoredHost, pictures: Gated, tries: Tries, wanted: Wanted
    ) -> Tries:
        """With the large guide's belief in place of the small one's, where doubt is left."""
        _, unsure = decision.next_try(self.judge, self.thresholds, tries)
        blank = jnp.zeros((len(unsure), 4))
        belief = reconsidered(self.guide, model, model.corrected(pictures), blank, unsure, wanted)
        proposed = self.turns.candidates(belief, self.upright_odds).belief
        proposed = jnp.where(unsure[:, None], proposed, tries.evidence.proposed)
        return tries._replace(evidence=tries.evidence._replace(proposed=proposed))

    def _confidence(self, evidence: Evidence, degrees: Array, angle: Array) -> Array:
        """The judge's probability for the candidates near the angle, without the odds."""
        odds = self.upright_odds * (jnp.arange(degrees.shape[1]) == 0)[None]
        logits = self.judge(evidence._replace(proposed=evidence.proposed - odds))
        chances = jax.nn.softmax(logits / TEMPERATURE)
        return jnp.where(apart(degrees, angle[:, None]) <= NEAR, chances, 0).sum(axis=1)

    def _is_exact(self, model: RestoredHost) -> bool:
        """Whether every turn is undone with no resampling."""
        return not self.turns.tilts and model.host.preprocessing.input_size.is_square

    def _undoing(self, model: RestoredHost, pictures: Gated, degrees: Array) -> Affine:
        """How `turned_back` moves the pictures of a spatial task."""
        if self._is_exact(model):
            return framing.about_centre(degrees)
        return framing.setting_upright(model.host.preprocessing, pictures.pixels, degrees)


@storable("averager")
class Averager(struct.PyTreeNode):
    """For photos with no upright: the host's mean answer over 4 quarter turns, or 8 eighths."""

    count: int = struct.field(pytree_node=False)

    @property
    def names(self) -> tuple[str, ...]:
        return ()

    def __call__(self, model: RestoredHost, pictures: Gated, wanted: Wanted) -> Oriented:
        return unturned(model.in_chunks(functools.partial(self._average, model), pictures))

    def _average(self, model: RestoredHost, pictures: Gated) -> Output:
        pixels, views = pictures.pixels, []
        step = 90 if model.host.preprocessing.input_size.is_square else 180  # Keeps the shape.
        for degrees in range(0, step, 360 // self.count):
            angles = jnp.full(len(pixels), degrees)
            start = angles_undone(pixels, angles, reflect=True) if degrees else pixels
            views += [jnp.rot90(start, n, axes=(1, 2)) for n in range(0, 4, step // 90)]
        return _mean_answer(model, views, pictures.stack)


def try_of(task: Task, output: Output, direction: Array, *further: Array) -> Try:
    """The judge's cues are the host's margin, how upright the embedding looks, and any others."""
    cues = jnp.stack([task.margin(output.logits), output.embedding @ direction, *further], axis=-1)
    return Try(cues, output.logits, output.embedding, task.confidence(output.logits)[:, None])


def _mean_answer(model: RestoredHost, views: list[Pictures], stack: Array) -> Output:
    """The mean logits and embedding over views of the same pictures, and the first's features."""
    size = len(stack)
    pixels, stacks = (jnp.stack(x, axis=1) for x in (views, [stack] * len(views)))
    output = model.answer(Gated(pixels.reshape(-1, *pixels.shape[2:]), stacks.ravel()))
    output = jax.tree.map(lambda x: x.reshape(size, len(views), *x.shape[1:]), output)
    features = {name: x[:, 0] for name, x in output.features.items()}
    return Output(output.logits.mean(axis=1), output.embedding.mean(axis=1), features)
