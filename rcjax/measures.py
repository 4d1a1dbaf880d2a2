"""The measures of an audit, one by one.

A measure that uses only some of the images takes a fixed random sample. With `labels=False`, data
that has none, or a model of labels or values, the model's own answer on the clean image stands in
for the label, and "agreement" replaces "top1". A result has the keys that it has in report.json,
and `rcjax.plots` draws it.
"""

from collections.abc import Iterable
from typing import Any

from rcjax.api.models import as_predictor
from rcjax.core.counts import as_count
from rcjax.core.paths import PathLike, as_path
from rcjax.data.inputs import Images
from rcjax.evaluation import layers, outcomes, sweeps
from rcjax.evaluation.eval_set import EvalSet, open_eval_set, takes_labels
from rcjax.evaluation.inputs import PAPER_CHANGES, named_changes
from rcjax.hosts.predictor import Model, Predictor
from rcjax.training.history import loss_curves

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
_ALL = tuple(PAPER_CHANGES)
_ON_PHOTOS = tuple(name for name, change in PAPER_CHANGES.items() if change.acts_on_photo)


def accuracy(
    model: Model,
    data: Images,
    distortions: Iterable[str] = _ALL,
    *,
    images: int | None = None,
    labels: bool = True,
) -> dict[str, Any]:
    """Scores a model on the same images under each change.

    Args:
      model: a `Predictor`, or what `rcjax.load` takes.
      data: a data source, or images as `Predictor.predict` takes them.
      distortions: the names of the changes, such as "rot90" or "noise:20". "none" is always added.
      images: the most images to use, or None for all.
      labels: whether to use the data's labels.

    Returns:
      Shares from 0 to 1, as [measure][change]. The measures are "top1", "top5", top-1's 95%
      "interval", its paired difference "from_clean", and those of `flip_rate` and `correlation`.
      "images" is the number that were scored. Labels and values also get the "mean_change" of their
      scores, in the model's own units, and a list of "mean_changes" with one for each output.
    """
    return outcomes.scores(_outcomes(*_open(model, data, labels, images), distortions))


def flip_rate(
    model: Model, data: Images, distortions: Iterable[str] = _ALL, *, images: int | None = None
) -> dict[str, Any]:
    """Counts how often a change alters the model's answer. It needs no labels.

    Args:
      model, data, distortions, images: as for `accuracy`.

    Returns:
      The share of answers that differ from the clean image's, as ["flip_rate"][change].
    """
    scores = accuracy(model, data, distortions, images=images, labels=False)
    return {"flip_rate": scores["flip_rate"]}


def correlation(
    model: Model, data: Images, *, images: int | None = None, labels: bool = True
) -> dict[str, Any]:
    """Measures how well the last feature map survives a change: Feature Lenses' Table 1.

    Args:
      model, data, images, labels: as for `accuracy`.

    Returns:
      What `accuracy` does, for the quarter turns and the smaller sizes. ["correlation"][change] is
      Pearson's r between the last feature map, turned back, and the clean image's.
      "channel_correlation" is that between their means over space.
    """
    return accuracy(model, data, _ON_PHOTOS, images=images, labels=labels)


def difference(
    first: Model,
    second: Model,
    data: Images,
    distortions: Iterable[str] = _ALL,
    *,
    images: int | None = None,
    labels: bool = True,
) -> dict[str, Any]:
    """Compares two models on the same images, to tell a real gain from chance.

    Args:
      first, second: each a `Predictor`, or what `rcjax.load` takes.
      data, distortions, images, labels: as for `accuracy`.

    Returns:
      For each change, the "difference", which is the second model's top-1 less the first's, its 95%
      "interval", and McNemar's "p".
    """
    second = as_predictor(second)
    first, sample = _open(first, data, labels and takes_labels(second), images)
    before = _outcomes(first, sample, distortions)
    return outcomes.differences(before, _outcomes(second, sample, before))


def failures(
    model: Model,
    data: Images,
    *,
    fixed_by: Model | None = None,
    count: int = 8,
    images: int | None = 100,
    labels: bool = True,
) -> list[dict[str, Any]]:
    """Finds changed images that a model gets wrong, for `plots.gallery` to show.

    Args:
      model, data, images, labels: as for `accuracy`.
      fixed_by: another model, such as a repair, that must get them right.
      count: the most failures to return.

    Returns:
      A dict for each failure, with the "image", its "index" in the data, the "distortion", the
      "expected" answer and the model's "answer".
    """
    count = as_count(count, "The number of failures", low=0)
    other = as_predictor(fixed_by) if fixed_by else None
    model, sample = _open(model, data, labels and (not other or takes_labels(other)), images)
    own, rival = _outcomes(model, sample, _ALL), _outcomes(other, sample, _ALL) if other else None
    return outcomes.failures(model, sample, PAPER_CHANGES, own, rival, count)


def curves(
    model: Model, data: Images, *, images: int | None = 100, labels: bool = True
) -> dict[str, Any]:
    """Scores a model as images are turned, shifted and scaled by more and more.

    Args:
      model, data, images, labels: as for `accuracy`.

    Returns:
      ["curves"][transform], for "angle" in degrees, "shift" in sides, and "scale". Each has the
      lists "values", "top1" and "interval", with an entry per step. The result of `invariance`
      comes with it.
    """
    return sweeps.sweep(*_open(model, data, labels, images))


def invariance(model: Model, data: Images, *, images: int | None = 100) -> dict[str, Any]:
    """Scores how steadily each layer's units fire as an image moves: RC-CNN's Figure 8.

    Args:
      model, data, images: as for `accuracy`.

    Returns:
      Goodfellow's score, as ["invariance"][transform][layer], for "angle", "shift" and "scale".
      Chance is 1. The ceiling is 100, or the number of images if that is less.
    """
    return {"invariance": curves(model, data, images=images, labels=False)["invariance"]}


def worst_case(
    model: Model,
    data: Images,
    *,
    draws: int = sweeps.WORST_OF,
    images: int | None = 100,
    labels: bool = True,
) -> dict[str, Any]:
    """Counts an image as right only if it is right under each of several random changes.

    Args:
      model, data, images, labels: as for `accuracy`.
      draws: how many times each image is turned, shifted and scaled (RTS), up to 10,000.

    Returns:
      Under "worst_case", that share as "top1", its 95% "interval", and the numbers of "draws" and
      "images".
    """
    draws = as_count(draws, "The number of draws", high=_MAX_DRAWS)
    return sweeps.worst_case(*_open(model, data, labels, images), draws)


def consistency(model: Model, data: Images, *, images: int | None = 100) -> dict[str, Any]:
    """Measures how much each layer's output moves when an image is turned: RC-CNN's Figure 5.

    Args:
      model, data, images: as for `accuracy`.

    Returns:
      The mean `rcjax.consistency_loss` between two turned views of an image, as
      ["consistency"][layer]. "relative_consistency" is that over the loss between views of
      different images: 0 for an invariant layer, and 1 for one that keeps nothing.
    """
    return layers.consistency(*_open(model, data, False, images))


def spin(model: Model, data: Images, *, labels: bool = True) -> dict[str, Any]:
    """Runs a model on one image at every whole angle: RC-CNN's Figure 6.

    Args:
      model, labels: as for `accuracy`.
      data: an image. Of several, or of a data source, a fixed one is taken.

    Returns:
      Under "spin", the "image", its "expected" class, and lists along the 360 "angles": the
      embedding's first 20 principal "components", [components, angles], a classifier's "confidence"
      in the expected class, and whether the answer is "right".
    """
    return sweeps.spin(*_open(model, data, labels, None))


def history(workdir: PathLike) -> dict[str, Any]:
    """Reads the losses that a run logged as it trained: RC-CNN's Figure 7.

    Args:
      workdir: the run's folder.

    Returns:
      Under "history", the "train" and "test" losses, as lists of [step, loss]. They are
      classification losses, except that lenses are trained on a loss of their own.
    """
    return loss_curves(as_path(workdir))


def _open(
    model: Model, data: Images, labels: bool, images: int | None
) -> tuple[Predictor, EvalSet]:
    model = as_predictor(model)
    return model, open_eval_set(data, labels=labels and takes_labels(model)).sample(images)


def _outcomes(model: Predictor, data: EvalSet, names: Iterable[str]) -> outcomes.Outcomes:
    changes = named_changes(names)
    by_change = outcomes.outcomes_of(model, data, changes.values())
    return {name: by_change[change] for name, change in changes.items()}
