"""The part of a repair that turns pictures back, and what it makes of a batch."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rcjax.changes.turns import nearest_turn
from rcjax.core.backends import tuning
from rcjax.data.batching import chunk_size
from rcjax.hosts.host import Findings, Output, blank_output
from rcjax.hosts.tasks import Task
from rcjax.models.network import Features
from rcjax.repairing import decision
from rcjax.repairing.cascade import Candidates, cascade
from rcjax.repairing.decision import Try
from rcjax.repairing.judge import Judge, signs
from rcjax.repairing.scheduling import Wanted, where_wanted
from rcjax.repairing.stacks.restoring import Restorer, Sorted, mended
from rcjax.repairing.turning.edges import edge_counts
from rcjax.repairing.turning.guide import Guide
from rcjax.repairing.turning.pixels import Pictures, angles_undone, quarters_undone
from rcjax.repairing.turning.proposals import Proposal, Turns
from rcjax.repairing.turning.sight import Sight


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Plan:
    """What holds no arrays.

    Attributes:
      turns: those that are expected.
      sight: what the guide sees.
      fills: 1, or 2 to run the host with each filling of the corners, as their errors differ.
    """

    turns: Turns
    sight: Sight
    fills: int


class Turning(NamedTuple):
    """All that it takes to find a picture's turn, and to undo it.

    Attributes:
      plan: what is expected, and what is done about it.
      network: the variables of the sight's network, unless that is the host.
      guide: ranks the angles.
      odds: added to the belief in no turn, as spoiling an upright photo is the worse mistake.
      direction: from the embeddings of turned pictures to those of upright ones.
      judge: weighs the host's answers.
      thresholds: see `next_try`.
    """

    plan: Plan
    network: Any
    guide: Guide
    odds: Float[Array, ""]
    direction: Float[Array, "dimensions"]
    judge: Judge
    thresholds: Float[Array, "2"]


def turned_back(restorer: Restorer, turning: Turning, pictures: Sorted, wanted: Wanted) -> Output:
    """The guide goes first, so a picture that is clearly turned is never run as it is.

    It sees mended pixels, as it can be blind in the dark.
    """
    pixels = mended(restorer.restoring, pictures, packs=restorer.packs)
    degrees, belief = propose(turning, restorer.variables, pixels, wanted)
    task = restorer.host.task

    def attempt(inputs: tuple[Sorted, Array], candidate: Array) -> tuple[Try, Features]:
        angle = inputs[1][jnp.arange(len(candidate)), candidate]
        output = tried_at(restorer, turning.plan, inputs[0], angle)
        return try_of(task, output, turning.direction), output.features

    blank = blank_output(restorer.host, len(pixels))
    start = decision.untried(belief, try_of(task, blank, turning.direction)), blank.features
    everyone, chunk = jnp.ones(len(pixels), bool), chunk_size(pixels.shape[1])
    candidates = Candidates(attempt, (pictures, degrees), everyone, chunk)
    output = cascade(turning.judge, turning.thresholds, candidates, start, wanted)
    winner: Any = output.findings.change
    angle = degrees[jnp.arange(len(pixels)), winner]
    change = jnp.where(angle > 0, turning.plan.turns.change_of(winner, angle), 0)
    found = Findings(change, output.findings.tries, nearest_turn(angle), angle=angle)
    return output._replace(findings=found)


@jax.jit
def propose(turning: Turning, variables: Any, pixels: Pictures, wanted: Wanted) -> Proposal:
    turns, sight, network = turning.plan.turns, turning.plan.sight, turning.network or variables

    def ask(some: Pictures) -> Array:
        return turning.guide(sight(network, some), edge_counts(some) if turns.tilts else None)

    degrees, belief = turns.propose(where_wanted(ask, pixels, wanted, tuning().chunk))
    return Proposal(degrees, belief + turning.odds * (jnp.arange(belief.shape[1]) == 0)[None])


def tried_at(
    restorer: Restorer, plan: Plan, pictures: Sorted, degrees: Int[Array, "batch"]
) -> Output:
    """The host's output, once each picture is turned back by its degrees."""
    pixels, choice = pictures
    if not plan.turns.tilts:
        return restorer.answer(Sorted(quarters_undone(pixels, degrees), choice))
    undo = functools.partial(angles_undone, pixels, degrees)
    return mean_answer(restorer, [undo(reflect=bool(i)) for i in range(plan.fills)], choice)


def try_of(task: Task, output: Output, direction: Array) -> Try:
    seen = signs(task.margin(output.logits), output.embedding, direction)
    return Try(seen, output.logits, output.embedding, task.confidence(output.logits)[:, None])


def averaged(restorer: Restorer, count: int, pictures: Sorted) -> Output:
    """For photos with no upright: the mean over 4 quarter turns, or over 8 eighths."""
    pixels, choice = pictures
    views = [pixels]
    if count == 8:
        views.append(angles_undone(pixels, jnp.full(len(pixels), 45), reflect=True))
    turned = [jnp.rot90(x, quarters, axes=(1, 2)) for x in views for quarters in range(4)]
    return mean_answer(restorer, turned, choice)


def mean_answer(restorer: Restorer, views: list[Pictures], choice: Int[Array, "batch"]) -> Output:
    """The mean logits and embedding over views of the same pictures, and the first's features."""
    size, together = len(views[0]), jnp.stack(views, axis=1)
    choices = jnp.stack([choice] * len(views), axis=1).ravel()
    output = restorer.answer(Sorted(together.reshape(-1, *together.shape[2:]), choices))
    output = jax.tree.map(lambda x: x.reshape(size, len(views), *x.shape[1:]), output)
    features = {name: x[:, 0] for name, x in output.features.items()}
    return Output(output.logits.mean(axis=1), output.embedding.mean(axis=1), features)
