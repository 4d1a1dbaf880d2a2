"""The plots of an audit, as Matplotlib figures.

Most take `results`: a dict from each model's name to what a function of `rcjax.measures` gave for
it, or the "models" list of a report.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from rcjax.api.models import as_predictor as _load
from rcjax.auditing.figures import (
    accuracy,
    consistency,
    correlation,
    curve,
    history,
    invariance,
    spin,
)
from rcjax.auditing.figures import gallery as _gallery
from rcjax.data.inputs import Images
from rcjax.evaluation.answers import takes_labels as _takes_labels
from rcjax.evaluation.distortions import DISTORTIONS as _DISTORTIONS
from rcjax.evaluation.examples import open_examples as _open
from rcjax.hosts.predictor import Model

__all__ = [
    "accuracy",
    "consistency",
    "correlation",
    "curve",
    "distortions",
    "gallery",
    "history",
    "invariance",
    "spin",
]


def distortions(model: Model, data: Images) -> Figure:
    """Shows what a model is given for one image under each change: RC-CNN's Figure 4.

    Args:
      model: a `Predictor`, or what `rcjax.load` takes. It sets the pictures' size and crop.
      data: an image. Of several, or of a data source, a fixed one is taken.

    Returns:
      A figure with a picture for each change.
    """
    examples: Any = _open(data, labels=False)
    cases = [{"index": int(examples.indices[0]), "distortion": name} for name in _DISTORTIONS]
    return gallery(model, examples, cases)


def gallery(
    model: Model, data: Images, cases: Sequence[Mapping[str, Any]], *, labels: bool = True
) -> Figure:
    """Shows the pictures that a model gets wrong.

    Args:
      model: a `Predictor`, or what `rcjax.load` takes. It sets the pictures' size and crop.
      data: the same as `measures.failures` was given.
      cases: what `measures.failures` returned.
      labels: the same as `measures.failures` was given.

    Returns:
      A figure with each changed picture, under the expected class and the model's answer.
    """
    model = _load(model)
    return _gallery(model.preprocessing, _open(data, labels=labels and _takes_labels(model)), cases)
