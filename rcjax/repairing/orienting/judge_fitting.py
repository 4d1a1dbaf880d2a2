"""Fits the judge, by trying every candidate angle on some held-out pictures."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Int
from scipy import optimize

from rcjax.core.backends import tuning
from rcjax.core.progress import part, progress_bar
from rcjax.core.trees import joined, rows, stacked
from rcjax.data.batching import in_batches
from rcjax.data.images import Picture
from rcjax.repairing.examples import Examples, Variant
from rcjax.repairing.orienting.angles import NEAR, Candidates, apart
from rcjax.repairing.orienting.judge import Evidence, Judge
from rcjax.repairing.orienting.orienter import Orienter
from rcjax.repairing.restoring.restorer import RestoredHost

_PICTURES = 192
_PRIOR_SPREAD = 2.0  # Of the Gaussian prior on the weights, which a small held-out set needs.


def fit_judge(model: RestoredHost, orienter: Orienter, examples: Examples) -> Judge:
    """For an orienter that lacks only its judge."""
    crop, size = examples.preprocessing.centre_crop, tuning().chunk
    cases = _cases(examples)

    def propose(model: RestoredHost, orienter: Orienter, images: Array, _: Array) -> Candidates:
        return orienter.propose(model, model.gated(crop(images)), None)[0]

    def cues_at(model: RestoredHost, orienter: Orienter, batch: Any, _: Array) -> Array:
        output = orienter.turned_back(model, model.gated(crop(batch[0])), batch[1])
        return orienter.observe(model.host.task, output).cues

    def proposals(orienter: Orienter) -> Any:
        each = in_batches(model.compiled(propose), [model, orienter], cases, size)
        return stacked(row for _, row in each)

    with part(0.35, "Judge"):
        degrees, proposed = proposals(orienter.replace(small=None))
    tries = [(0, (x, a)) for (_, x), some in zip(cases, degrees, strict=True) for a in some]
    seen = in_batches(model.compiled(cues_at), [model, orienter], tries, size)
    cues: Any = np.stack([x for _, x in progress_bar(seen, "Judge", len(tries), share=0.8)])

    errors = apart(degrees, np.array([truth for truth, _ in cases])[:, None])
    has_right = errors.min(axis=1) <= NEAR  # The others have nothing to teach.

    def after(count: int, proposed: Any) -> Evidence:
        goes_first = orienter.host_first & (np.arange(degrees.shape[1]) == 0)
        order: Any = (-np.where(goes_first, np.inf, proposed)).argsort(axis=1).argsort(axis=1)
        return rows(Evidence(proposed, order < count, cues.reshape(*degrees.shape, -1)), has_right)

    stages = [after(count, proposed) for count in range(1, degrees.shape[1] + 1)]
    stages += [after(1, proposals(orienter).belief)] if orienter.small else []
    return likeliest_judge(stages, errors.argmin(axis=1)[has_right])


def likeliest_judge(stages: list[Evidence], labels: Int[np.ndarray, "pictures"]) -> Judge:
    """The most probable weights, given the evidence on some pictures after each of their tries."""
    evidence = joined(stages)
    seen = np.asarray(evidence.cues)[evidence.tried]
    mean, spread = seen.mean(axis=0), seen.std(axis=0) + 1e-6
    standard = evidence._replace(cues=(np.asarray(evidence.cues) - mean) / spread)
    ones = jnp.ones(len(mean))  # Each cue is expected to count, by about one per deviation.
    prior = Judge(ones, -ones, jnp.ones(2), jnp.zeros(evidence.tried.shape[1]))
    start, unravel = ravel_pytree((prior, jnp.zeros(())))

    def loss(weights: Array) -> Array:
        judge, shared_bias = unravel(weights)
        logits = judge._replace(bias=judge.bias + shared_bias)(standard)
        truth = jnp.tile(labels, len(stages))
        distance = optax.tree.norm(optax.tree.sub(judge, prior), squared=True)
        errors = optax.softmax_cross_entropy_with_integer_labels(logits, truth)
        return errors.mean() + distance / (2 * _PRIOR_SPREAD**2 * len(labels))

    best = optimize.minimize(jax.jit(jax.value_and_grad(loss)), start, jac=True, method="BFGS")
    judge, shared_bias = unravel(jnp.float32(best.x))
    own, usual = judge.cues / spread, judge.usual / spread
    return Judge(own, usual, judge.proposed, judge.bias + shared_bias - (own + usual) @ mean)


def _cases(examples: Examples) -> list[tuple[float, Picture]]:
    """Pictures after their true angles. No turn and each of the turns have equal shares."""
    turns, photos = [None, *examples.turns.values()], len(examples.held_out)
    total = min(_PICTURES, len(turns) * photos)

    def plan(index: int) -> list[tuple[float, Variant]]:
        rng, cases = np.random.default_rng([examples.seed, index, 3]), []
        for number in range(total * index // photos, total * (index + 1) // photos):
            turn = turns[number % len(turns)]
            _, variant, degrees = examples.before_and_after(index, turn)
            if turn is None:  # Half are framed as tilted photos are.
                variant = examples.before_and_after(index, turns[-rng.integers(2)])[0]
            cases.append((degrees, variant._replace(degradation=examples.at_times(index, rng))))
        return cases

    return list(examples.stream(examples.held_out, plan))
