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
    """RC-CNN's Figure 4: what a model is given for one image, under each distortion."""
    examples: Any = _open(data, labels=False)
    cases = [{"index": int(examples.indices[0]), "distortion": name} for name in _DISTORTIONS]
    return gallery(model, examples, cases)


def gallery(
    model: Model, data: Images, cases: Sequence[Mapping[str, Any]], *, labels: bool = True
) -> Figure:
    """The pictures that `measures.failures` found, given the same `data` and `labels`."""
    return _gallery(_load(model).preprocessing, _open(data, labels=labels), cases)
