"""Weighs the evidence on which candidate, if any, puts a picture right."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

_WEIGHT_SPREAD = 2.0  # Of the Gaussian prior on the weights, which a small held-out set needs.


class Evidence(NamedTuple):
    """What is known of each picture's candidates. The first is to leave it as it is.

    Attributes:
      proposed: the guide's log-probabilities.
      tried: the candidates that have been run.
      signs: how clean the picture looked through each of those; see `signs`.
    """

    proposed: Float[Array, "batch candidates"]
    tried: Bool[Array, "batch candidates"]
    signs: Float[Array, "batch candidates signs"]


class Judge(NamedTuple):
    """A logistic model of which candidate is right.

    Attributes:
      signs: the weight of each sign.
      usual: the weight of its mean over the candidates tried. A photo that looks clean in
        every try says little for any of them.
      proposed: the weight of the guide's proposal, for a tried and an untried candidate.
      bias: of each candidate, once tried.
    """

    signs: Float[Array, "signs"]
    usual: Float[Array, "signs"]
    proposed: Float[Array, "2"]
    bias: Float[Array, "candidates"]

    def __call__(self, evidence: Evidence) -> Float[Array, "batch candidates"]:
        """Logits. The order of those tried doesn't change when others are tried."""
        proposed, tried, signs = evidence
        usual = jnp.mean(signs @ self.usual, axis=1, where=tried, keepdims=True)
        seen = signs @ self.signs + usual + self.proposed[0] * proposed + self.bias[None]
        return jnp.where(tried, seen, self.proposed[1] * proposed)


def signs(margin: Array, embedding: Array, direction: Array) -> Float[Array, "batch 2"]:
    """Two signs that a pass is that of a clean picture.

    They are the `margin` of the host's answer, and how far the embedding lies in the `direction`
    from changed pictures to clean ones.
    """
    return jnp.stack([margin, embedding @ direction], axis=-1)


def clean_direction(differences: Float[np.ndarray, "pairs dimensions"]) -> Array:
    """Fisher's discriminant for clean embeddings minus their changed ones.

    A photo's content cancels in the difference, so this tells which of two pictures is the upright
    one far better than any classifier of single ones does.
    """
    scale = np.sqrt(np.square(differences).mean(axis=0))
    scale += 0.01 * scale.mean() + 1e-12
    x = (differences / scale).astype(np.float64)
    return jnp.float32(np.linalg.solve(x.T @ x / len(x) + np.eye(x.shape[1]), x.mean(0)) / scale)


def fit_judge(
    stages: Evidence, labels: Int[np.ndarray, "batch"], pictures: int, trust: float = 0
) -> Judge:
    """Fits by maximum likelihood, on the evidence at each stage of some pictures' cascades.

    `trust` is the weight that each sign is expected to have, per standard deviation. It counts
    where the pictures are few.
    """
    seen = np.asarray(stages.signs)[np.asarray(stages.tried)]
    mean, spread = seen.mean(axis=0), seen.std(axis=0) + 1e-6
    standard = stages._replace(signs=(np.asarray(stages.signs) - mean) / spread)
    expected = jnp.full(len(mean), trust, jnp.float32)
    prior = Judge(expected, -expected, jnp.ones(2), jnp.zeros(stages.tried.shape[1]))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 500))

    def loss(params: tuple[Judge, Array]) -> Array:
        judge, shared_bias = params
        logits = judge._replace(bias=judge.bias + shared_bias)(standard)
        distance = optax.tree.norm(optax.tree.sub(judge, prior), squared=True)
        errors = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.asarray(labels))
        return errors.mean() + distance / (2 * _WEIGHT_SPREAD**2 * pictures)

    def step(carry: tuple[Any, Any], _: None) -> tuple[tuple[Any, Any], None]:
        updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    start = (prior, jnp.zeros(()))
    ((judge, shared_bias), _), _ = jax.lax.scan(step, (start, optimizer.init(start)), length=500)
    own, usual = judge.signs / spread, judge.usual / spread
    return Judge(own, usual, judge.proposed, judge.bias + shared_bias - (own + usual) @ mean)
