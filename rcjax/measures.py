"""The measures of an audit, one by one.

Each takes a model, as a `Predictor` or as `rcjax.load` takes it, and `data`: a data source, or
images as `Predictor.predict` takes them. `images` limits a measure to a fixed random sample. With
`labels=False`, or data that has none, the model's own answer on the clean image stands in for the
label, and "agreement" replaces "top1". A result has the keys that it has in report.json, and
`rcjax.plots` draws it.
"""

import os
from collections.abc import Iterable
from typing import Any

from rcjax.api.models import as_predictor as _load
from rcjax.core.counts import as_count as _as_count
from rcjax.core.paths import as_path as _as_path
from rcjax.data.inputs import Images
from rcjax.evaluation import invariance as _invariance
from rcjax.evaluation import outcomes as _outcomes
from rcjax.evaluation import sweeps as _sweeps
from rcjax.evaluation.distortions import DISTORTIONS as _DISTORTIONS
from rcjax.evaluation.examples import open_examples as _open
from rcjax.hosts.predictor import Model
from rcjax.training.history import loss_curves as _loss_curves

__all__ = [
    "accuracy",
    "consistency",
    "correlation",
    "curves",
    "difference",
    "failures",
    "flip_rate",
    "history",
    "invariance",
    "spin",
    "worst_case",
]

_MAX_DRAWS = 10_000
_ALL = tuple(_DISTORTIONS)
_WITH_A_DUAL = tuple(name for name in _ALL if _DISTORTIONS[name].of_photo)


def accuracy(
    model: Model,
    data: Images,
    distortions: Iterable[str] = _ALL,
    *,
    images: int | None = None,
    labels: bool = True,
) -> dict[str, Any]:
    """The scores under each distortion, as [measure][distortion].

    The measures are "top1", "top5", top-1's "interval", its paired difference "from_clean", and
    those of `flip_rate` and `correlation`. A distortion may also be "blur", "noise:20" or the like.
    """
    examples = _open(data, labels=labels).at_most(images)
    outcomes = _outcomes.outcomes(_load(model), examples, distortions)
    return _outcomes.scores(outcomes, labelled=bool(examples.classes))


def flip_rate(
    model: Model, data: Images, distortions: Iterable[str] = _ALL, *, images: int | None = None
) -> dict[str, Any]:
    """How often the answer under each distortion is not the answer on the clean image."""
    scores = accuracy(model, data, distortions, images=images, labels=False)
    return {"flip_rate": scores["flip_rate"]}


def correlation(
    model: Model, data: Images, *, images: int | None = None, labels: bool = True
) -> dict[str, Any]:
    """Feature Lenses' Table 1: `accuracy` for the quarter turns and the smaller sizes.

    "correlation" is Pearson's r between the last feature map, turned back, and the clean image's.
    "channel_correlation" is that between their means over space.
    """
    return accuracy(model, data, _WITH_A_DUAL, images=images, labels=labels)


def difference(
    first: Model,
    second: Model,
    data: Images,
    distortions: Iterable[str] = _ALL,
    *,
    images: int | None = None,
    labels: bool = True,
) -> dict[str, Any]:
    """For each distortion, the second model's top-1 less the first's, on the same images.

    Each has the "difference", its 95% "interval", and McNemar's "p".
    """
    examples = _open(data, labels=labels).at_most(images)
    before = _outcomes.outcomes(_load(first), examples, distortions)
    return _outcomes.differences(before, _outcomes.outcomes(_load(second), examples, before))


def failures(
    model: Model,
    data: Images,
    *,
    fixed_by: Model | None = None,
    count: int = 8,
    images: int | None = 100,
    labels: bool = True,
) -> list[dict[str, Any]]:
    """Distorted images that `model` gets wrong and, if it is given, `fixed_by` gets right."""
    count = _as_count(count, "The number of failures", low=0)
    model, examples = _load(model), _open(data, labels=labels).at_most(images)
    rival = _outcomes.outcomes(_load(fixed_by), examples, _ALL) if fixed_by else None
    own = _outcomes.outcomes(model, examples, _ALL)
    return _outcomes.failures(model, examples, own, rival, min(count, len(examples)))


def curves(
    model: Model, data: Images, *, images: int | None = 100, labels: bool = True
) -> dict[str, Any]:
    """Top-1 against "angle", "shift" and "scale", under "curves". `invariance` comes with it."""
    return _sweeps.sweep(_load(model), _open(data, labels=labels).at_most(images))


def invariance(model: Model, data: Images, *, images: int | None = 100) -> dict[str, Any]:
    """RC-CNN's Figure 8: Goodfellow's score, as ["invariance"][transform][layer].

    Chance is 1. The ceiling is 100, or the number of images if that is less.
    """
    return {"invariance": curves(model, data, images=images, labels=False)["invariance"]}


def worst_case(
    model: Model,
    data: Images,
    *,
    draws: int = _sweeps.WORST_OF,
    images: int | None = 100,
    labels: bool = True,
) -> dict[str, Any]:
    """The share of images that are answered rightly under all of their `draws` of RTS."""
    draws = _as_count(draws, "The number of draws", high=_MAX_DRAWS)
    return _sweeps.worst_case(_load(model), _open(data, labels=labels).at_most(images), draws)


def consistency(model: Model, data: Images, *, images: int | None = 100) -> dict[str, Any]:
    """RC-CNN's Figure 5: each layer's consistency loss between two rotated views of an image.

    "relative_consistency" is that over the loss between views of different images: 0 for an
    invariant layer, and 1 for one that keeps nothing.
    """
    return _invariance.consistency(_load(model), _open(data, labels=False).at_most(images))


def spin(model: Model, data: Images, *, labels: bool = True) -> dict[str, Any]:
    """RC-CNN's Figure 6: one image at every whole angle. Of several, a fixed one is taken.

    For each angle it has the embedding's first 20 principal "components", the "confidence" in the
    expected class, and whether the answer is "right".
    """
    return _sweeps.spin(_load(model), _open(data, labels=labels))


def history(workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """RC-CNN's Figure 7: a run's "train" and "test" losses, as lists of [step, loss].

    They are classification losses, except that lenses are trained on a loss of their own.
    """
    return _loss_curves(_as_path(workdir))
