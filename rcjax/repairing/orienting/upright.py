"""Whether some photos have a right way up, as far as their host or a guide can tell."""

import functools

import numpy as np
from jaxtyping import Bool, Float
from scipy import stats

from rcjax.core.progress import progress_bar
from rcjax.hosts.host import Host
from rcjax.hosts.predictor import answers_for, predictor_of
from rcjax.repairing.examples import Examples, Variant

_PHOTOS, _FOLDS = 160, 4
_LEAST_SHARE, _SIGNIFICANCE = 0.4, 0.02  # Guessing picks the upright one of four turns 0.25.

Embeddings = Float[np.ndarray, "photos 4 dimensions"]


def embeddings_by_turn(host: Host, examples: Examples) -> Embeddings:
    """The host's embedding for each quarter turn of some training photos."""
    photos = examples.training[:_PHOTOS]
    turns = [(n, Variant(None, functools.partial(np.rot90, k=n))) for n in range(4)]
    rows = answers_for(predictor_of(host), examples.stream(photos, lambda _: turns))
    bar = progress_bar(rows, "Turning", 4 * len(photos), unit="image")
    return np.stack([row["embedding"] for _, row in bar]).reshape(len(photos), 4, -1)


def upright_direction(embeddings: Embeddings) -> Float[np.ndarray, "dimensions"]:
    """Fisher's discriminant for upright embeddings minus their turned ones.

    A photo's content cancels in the difference, so this tells which of two pictures is the upright
    one far better than any classifier of single ones does.
    """
    differences = (embeddings[:, :1] - embeddings[:, 1:]).reshape(-1, embeddings.shape[-1])
    scale = np.sqrt(np.square(differences).mean(axis=0))
    scale += 0.01 * scale.mean() + 1e-12
    x = (differences / scale).astype(np.float64)
    direction = np.linalg.solve(x.T @ x / len(x) + np.eye(x.shape[1]), x.mean(axis=0)) / scale
    return direction.astype(np.float32)


def host_sees_upright(embeddings: Embeddings) -> bool:
    """Whether the direction that some photos give picks the upright turn of the others."""
    fold, hits = np.arange(len(embeddings)) % _FOLDS, []
    for number in range(_FOLDS):
        scores = embeddings[fold == number] @ upright_direction(embeddings[fold != number])
        hits.append(scores[:, 0] > scores[:, 1:].max(axis=1))
    return beats_chance(np.concatenate(hits))


def beats_chance(hits: Bool[np.ndarray, "photos"]) -> bool:
    """For whether the right one of four quarter turns was picked, on separate photos."""
    test = stats.binomtest(int(hits.sum()), len(hits), 1 / 4, alternative="greater")
    return bool(hits.mean() >= _LEAST_SHARE and test.pvalue < _SIGNIFICANCE)
