"""Teaches the gate which stack each picture needs, and how sure it must be."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from rcjax.changes.change import Change
from rcjax.core.backends import tuning
from rcjax.core.progress import progress_bar
from rcjax.core.trees import joined, rows, stacked
from rcjax.data.batching import in_batches, over_rows
from rcjax.repairing.examples import Examples, Variant
from rcjax.repairing.layers import one_cycle_adamw, with_dropout
from rcjax.repairing.parts import Bound
from rcjax.repairing.restoring.gate import Gate, GateNetwork, gate_input, likeliest_stack
from rcjax.repairing.restoring.stack_fitting import ScoredStack
from rcjax.repairing.workspace import Workspace

_CHANGED_PICTURES, _FEWEST_PHOTOS = 2400, 640
_WIDTH = 48
_STEPS, _BATCH_SIZE, _RATE, _DECAY = 1500, 64, 1e-2, 0.1
_LOWEST_THRESHOLD = -1.0  # Even a harmless stack costs time, and names a change.
_MOST_ALTERED = 0.01  # The share of clean photos' answers that one stack may alter.

Look = Callable[[Array], Array]  # From a model's input to the gate's.


class Case(NamedTuple):
    """Some pictures that the gate learns from, and the stack that they need, if any.

    Attributes:
      change: simulates such pictures.
      photos: real ones, as the host's input.
      is_unnamed: whether rcjax chose the case. All such stacks share one allowance for harm.
    """

    scored: ScoredStack | None
    change: Change | None
    photos: np.ndarray | None = None
    is_unnamed: bool = False


class Samples(NamedTuple):
    """`label` is the number of the stack that a picture needs: from 1, or 0 for none."""

    textures: Float[np.ndarray, "pictures cells measures"]
    label: Int[np.ndarray, "pictures"]
    is_clean: Bool[np.ndarray, "pictures"]
    is_held_out: Bool[np.ndarray, "pictures"]
    is_real: Bool[np.ndarray, "pictures"]


def fit_gate(work: Workspace, examples: Examples, cases: Sequence[Case]) -> Gate:
    """Its stacks are those that the cases have, in order."""
    has_stack = np.array([bool(case.scored) for case in cases])
    labelled = list(zip((has_stack * has_stack.cumsum()).tolist(), cases, strict=True))
    fit, sees_slants = examples.preprocessing, any(x.sectors() for x in examples.changes.values())

    def look(pixels: Array) -> Array:
        return gate_input(fit, pixels, sees_slants)

    simulated = _simulate(work, examples, look, [(n, x.change) for n, x in labelled if x.change])
    real = [_real_samples(look, x.photos, label) for label, x in labelled if x.photos is not None]
    return gate_from(work, joined([simulated, *real]), cases).replace(sees_slants=sees_slants)


def gate_from(work: Workspace, samples: Samples, cases: Sequence[Case]) -> Gate:
    stacks = [(case.scored, case.is_unnamed) for case in cases if case.scored]
    training, held_out = (rows(samples, samples.is_held_out == x) for x in (False, True))
    network = _train(work, training, len(stacks))

    best, odds = jax.device_get(jax.jit(likeliest_stack)(network, held_out.textures))
    shared = _MOST_ALTERED / 2 / max(1, sum(is_unnamed for _, is_unnamed in stacks))
    thresholds = []
    for place, (stack, is_unnamed) in enumerate(stacks):
        alarms = np.where(best == place, odds, -np.inf)[held_out.is_clean]
        thresholds.append(_threshold(stack, alarms, shared if is_unnamed else _MOST_ALTERED))
    return Gate(network, jnp.array(thresholds, jnp.float32))


def _simulate(
    work: Workspace, examples: Examples, look: Look, labelled: Sequence[tuple[int, Change]]
) -> Samples:
    """Each photo clean, and with some of the changes. Where turns are expected, half are turned."""
    each = math.ceil(work.afford(_CHANGED_PICTURES) / len(examples))
    photos = range(len(examples))[: max(_FEWEST_PHOTOS, work.afford(_CHANGED_PICTURES) // each)]
    turns = list(examples.turns.values())

    def plan(index: int) -> list[tuple[Any, Variant]]:
        rng = np.random.default_rng([examples.seed, index, 5])
        able = [(label, x) for label, x in labelled if index in examples.able_to_show(x)]
        picked = [able[place] for place in np.roll(np.arange(len(able)), -each * index)[:each]]
        requests = []
        for label, change in [(0, None), *picked]:
            turn = turns[rng.integers(len(turns))] if turns and rng.random() < 0.5 else None
            variant = examples.before_and_after(index, turn)[1]._replace(degradation=change)
            requests.append(((label, change is None, index in examples.held_out, False), variant))
        return requests

    run = jax.jit(lambda images, _: look(examples.preprocessing.centre_crop(images)))
    indices = progress_bar(photos, "Simulating", len(photos), share=0.6)
    seen = in_batches(run, [], examples.stream(indices, plan), tuning().batch)
    return stacked(Samples(row, *key) for key, row in seen)


def _real_samples(look: Look, pixels: np.ndarray, label: int) -> Samples:
    """Field photos are few, so each is also mirrored."""
    run = jax.jit(lambda x, _: look(x))
    seen = np.concatenate([over_rows(run, [], x) for x in (pixels, pixels[:, :, ::-1])])
    no = np.zeros(len(seen), bool)
    return Samples(seen, np.full(len(seen), label), no, no, ~no)


def _train(work: Workspace, samples: Samples, stacks: int) -> Bound:
    """Half of each batch is pictures that need no stack, and the stacks share the rest."""
    odds = np.where(samples.label, 1, stacks) / np.bincount(samples.label)[samples.label]
    by_label = [np.flatnonzero(samples.label == label) for label in range(1 + stacks)]

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        seen, labels = rows(samples[:2], rng.choice(len(odds), _BATCH_SIZE, p=odds / odds.sum()))
        if samples.is_real.any():  # The gate would know so few by heart, unless they were mixed.
            others = [rng.choice(by_label[label]) for label in labels]
            is_swapped = rng.random((*seen.shape[:2], 1)) < rng.random((len(seen), 1, 1))
            seen = np.where(is_swapped, samples.textures[others], seen)
        return seen, labels

    def objective(network: Bound, _: Any, batch: tuple[Array, Array], keys: Array) -> Array:
        logits = with_dropout(network, keys, batch[0])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1])

    start = Bound.init(GateNetwork(stacks, _WIDTH), work.seed, samples.textures)
    steps = work.afford(_STEPS, least=20)
    return work.train("Gate", start, objective, one_cycle_adamw(steps, _RATE, _DECAY), draw, steps)


def _threshold(stack: ScoredStack, alarms: np.ndarray, most_altered: float) -> float:
    """A stack is used when more is to be gained than lost, unless that alters too many answers.

    `alarms` has the log-odds of each clean picture that was held out.
    """
    gain, loss = stack.before.distance - stack.after.distance, max(stack.on_clean.distance, 1e-12)
    allowed = int(most_altered * len(alarms) / max(1 - stack.on_clean.agreement, most_altered))
    first_refused = np.sort(alarms)[::-1][allowed : allowed + 1]
    return max(math.log(loss / gain), *first_refused + 1e-3, _LOWEST_THRESHOLD)
