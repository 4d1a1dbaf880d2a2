"""The plots of an audit, as Matplotlib figures.

Most take `results`: a dict from each model's name to what a function of `rcjax.measures` gave for
it, or the "models" list of a report.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from rcjax.api.models import as_predictor
from rcjax.auditing.figures import (
    accuracy,
    consistency,
    correlation,
    curve,
    history,
    invariance,
    spin,
    tiles,
)
from rcjax.changes import old_names
from rcjax.data.inputs import Images
from rcjax.evaluation.eval_set import open_eval_set, takes_labels
from rcjax.evaluation.inputs import PAPER_CHANGES, named_changes, render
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
    index = int(open_eval_set(data, labels=False).indices[0])
    cases = [{"index": index, "distortion": name} for name in PAPER_CHANGES]
    return gallery(model, data, cases, labels=False)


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
    model = as_predictor(model)
    images, pictures, titles = open_eval_set(data, labels=labels and takes_labels(model)), [], []
    for case in cases:
        name = old_names.current(case["distortion"])  # The case may be from a stored report.
        change = named_changes(name)[name]
        pictures.append(render(images, case["index"], change, model.preprocessing))
        words = [f"{x}: {case[x].split(',')[0]}" for x in ("expected", "answer") if x in case]
        titles.append("\n".join([name, *words]))
    return tiles(pictures, titles)
