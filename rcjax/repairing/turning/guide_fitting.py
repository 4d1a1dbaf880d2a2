"""Fits a guide to photos at known angles, and scores it on those held out."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int
from scipy import optimize, special

from rcjax.core.backends import paced
from rcjax.repairing.classifiers import descent, mean_and_spread
from rcjax.repairing.ridge import random_linear
from rcjax.repairing.turning.draws import Draws
from rcjax.repairing.turning.guide import Guide, Head, by_degree
from rcjax.repairing.turning.proposals import apart

_WIDTH, _BINS, _TARGET_SPREAD = 128, 72, 6  # The spread is in degrees.
_DROPOUTS = (0.3, 0.25)
_BATCH_SIZE, _CELLS = 16, 16  # A step sees only some cells of each grid, which costs no accuracy.
_MIN_STEPS, _MAX_STEPS = 200, 2000


class Scored(NamedTuple):
    """A guide, and how it does on the held-out photos.

    Attributes:
      guide: with its confidence tuned to those photos.
      likelihoods: the mean logarithm of its belief in each one's true angle.
      accuracy: how often its first choice is within 45 degrees.
      upright: whether, from all four views of a photo, it picks the upright one.
    """

    guide: Guide
    likelihoods: Float[np.ndarray, "photos"]
    accuracy: float
    upright: Bool[np.ndarray, "photos"]


def fit_guide(fit: Draws, held_out: Draws, views: int, seed: int) -> Scored:
    head = _train_head(fit, views, seed)
    logits = np.concatenate([_logits(head, x[None]) for x in held_out.cells])
    edges, evidence = None, [logits.mean(axis=1) if views == 4 else np.concatenate(logits)]
    if fit.counts is not None:
        edges = _weights(np.tile(fit.counts, (1, 2, 1)), fit.degrees, np.zeros(6))
        evidence = [
            np.asarray(by_degree(jnp.asarray(evidence[0]))),
            np.tile(held_out.counts @ edges, 2),
        ]
    degrees, photo = (x.repeat(4 // views) for x in (held_out.degrees, held_out.photo))
    trust = _weights(np.stack(evidence, axis=-1), degrees, np.ones(len(evidence)))
    head = head._replace(vote=jax.tree.map(lambda x: trust[0] * x, head.vote))
    guide = Guide(head, None if edges is None else jnp.asarray(trust[1] * edges))

    beliefs = special.log_softmax(np.stack(evidence, axis=-1) @ trust, axis=1)
    right, chosen = _at(beliefs, degrees), beliefs.argmax(axis=1) * 360 / beliefs.shape[1]
    photos, first = np.unique(held_out.photo, return_index=True)
    quarters = [_at(logits.mean(axis=1), held_out.degrees + 90 * n)[first] for n in range(4)]
    return Scored(
        guide,
        np.array([right[photo == each].mean() for each in photos]),
        float(np.mean(apart(chosen, degrees) < 45)),
        quarters[0] > np.max(quarters[1:], axis=0),
    )


def _train_head(draws: Draws, views: int, seed: int) -> Head:
    """With four views the loss is on their mean, so no one view has to discount the content."""
    rng, (size, _, cells, channels) = np.random.default_rng(seed), draws.cells.shape
    bins = 4 if draws.counts is None else _BINS
    distances = apart(np.arange(bins) * 360 / bins, draws.degrees[:, None])
    targets = special.softmax(-0.5 * (distances / _TARGET_SPREAD) ** 2, axis=1).astype(np.float32)
    sample = draws.cells[rng.permutation(size)[:64]].astype(np.float32)
    mean, spread = mean_and_spread(sample)

    position = jnp.zeros((1, 1, cells, _WIDTH))
    params = position, random_linear(rng, channels, _WIDTH), random_linear(rng, _WIDTH, bins)
    steps = int(np.clip(1.5 * size, _MIN_STEPS, _MAX_STEPS))

    def loss(params: Any, x: Array, where: Int[Array, "b 4 cells"], keep: Any, y: Array) -> Array:
        logits = Head(mean, spread, params[0][0, 0][where], *params[1:])(x, keep)
        logits = logits.mean(axis=1, keepdims=True) if views == 4 else logits
        return optax.softmax_cross_entropy(logits, y[:, None]).mean()

    step, state = descent(loss, params, steps)
    for index in rng.integers(size, size=(steps, _BATCH_SIZE)):
        where = rng.random((_BATCH_SIZE, 4, cells)).argsort(axis=-1)[..., :_CELLS]
        x = draws.cells[index[:, None, None], np.arange(4)[:, None], where]
        keep = tuple(
            np.float32(rng.random((_BATCH_SIZE, 1, 1, width)) > rate) / (1 - rate)
            for width, rate in zip((channels, _WIDTH), _DROPOUTS, strict=True)
        )
        params, state = step(paced(params), state, x, where, keep, targets[index])
    return Head(mean, spread, *params)


_logits = jax.jit(Head.__call__)


def _weights(
    evidence: Float[np.ndarray, "draws bins kinds"], degrees: np.ndarray, prior: np.ndarray
) -> Float[np.ndarray, "kinds"]:
    """Those under which the true angles are likeliest, each within about 1 of its `prior`.

    None is negative, or a picture with sharper edges than any seen would count against its angle.
    """

    def loss(weights: np.ndarray) -> float:
        right = _at(special.log_softmax(evidence @ weights, axis=1), degrees)
        return (np.square(weights - prior).sum() / 2 - right.sum()) / len(right)

    return optimize.minimize(loss, prior, bounds=optimize.Bounds(0)).x.astype(np.float32)


def _at(by_bin: Float[np.ndarray, "draws bins"], degrees: np.ndarray) -> np.ndarray:
    size, bins = by_bin.shape
    return by_bin[np.arange(size), np.rint(degrees * bins / 360).astype(int) % bins]
