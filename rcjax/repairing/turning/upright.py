"""Whether some photos have a right way up, as far as their host or a guide can tell."""

import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import stats

from rcjax.core.progress import progress_bar
from rcjax.data.streaming import SkippedImages, readable
from rcjax.hosts.host import Host
from rcjax.hosts.predictor import answers_for, predictor_of
from rcjax.repairing.judge import clean_direction
from rcjax.repairing.photos import Photos, View

_FOLDS = 4
_LEAST_SHARE, _SIGNIFICANCE = 0.4, 0.02  # Guessing picks the upright one of four turns 0.25.


def embeddings_by_turn(
    host: Host, photos: Photos, most: int, skipped: SkippedImages
) -> Float[np.ndarray, "photos 4 dimensions"]:
    """The host's, for each quarter turn of some photos that aren't held out."""
    indices = range(photos.held_out, len(photos))[:most]
    squares = readable(indices, lambda index: photos.read(index, [View("none")])[0], skipped)
    views = ((index, np.rot90(x, quarters)) for index, x in squares for quarters in range(4))
    rows = progress_bar(
        answers_for(predictor_of(host), views), "Turning", 4 * len(indices), unit="image"
    )
    embeddings = [row["embedding"] for _, row in rows]
    photos.check_readable(skipped, any_read=len(embeddings) >= 4 * _FOLDS)
    return np.reshape(embeddings, (-1, 4, len(embeddings[0])))


def upright_direction(embeddings: Float[np.ndarray, "photos 4 dimensions"]) -> Array:
    differences = embeddings[:, :1] - embeddings[:, 1:]
    return clean_direction(differences.reshape(-1, embeddings.shape[-1]))


def host_sees_upright(embeddings: Float[np.ndarray, "photos 4 dimensions"]) -> bool:
    """Whether the direction that some photos give picks the upright turn of the others."""
    fold, hits = np.arange(len(embeddings)) % _FOLDS, []
    for number in range(_FOLDS):
        scores = embeddings[fold == number] @ np.asarray(
            upright_direction(embeddings[fold != number])
        )
        hits.append(scores[:, 0] > scores[:, 1:].max(axis=1))
    return beats_chance(np.concatenate(hits))


def beats_chance(hits: Bool[np.ndarray, "photos"]) -> bool:
    """For whether the right one of four quarter turns was picked, on separate photos."""
    test = stats.binomtest(int(hits.sum()), len(hits), 1 / 4, alternative="greater")
    return bool(hits.mean() >= _LEAST_SHARE and test.pvalue < _SIGNIFICANCE)
