"""Audits models that are given by name, and stores the report."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from rcjax.api.models import load_all
from rcjax.auditing.measuring import FULL, QUICK, measure
from rcjax.auditing.page import PAGE, render_page
from rcjax.core import outputs
from rcjax.core.model_files import METRICS
from rcjax.core.paths import as_path
from rcjax.evaluation.examples import open_examples
from rcjax.hosts.predictor import Images
from rcjax.measures import history
from rcjax.papers.opening import Model


class _Report(TypedDict):
    data: str
    quick: bool
    labelled: bool
    summary: list[str]
    models: list[dict[str, Any]]
    comparisons: list[dict[str, Any]]


def audit(
    models: Model | Iterable[Model] | Mapping[str, Model],
    data: Images,
    *,
    out: str | os.PathLike[str] | None = None,
    quick: bool = False,
    labels: bool = True,
    host: Model | None = None,
) -> dict[str, Any]:
    """Measures how models hold up on the same distorted images, and returns the report.

    Args:
      models: what `load` takes, or predictors: one, a list, or a dict by name.
      data: a data source, whose test split is used if it has one; or images without labels.
      out: a folder for report.json and report.html.
      quick: uses samples of the images, and coarser curves.
      labels: whether to take subfolders for classes.
      host: as for `load`, for those of the models that have lenses.

    Raises:
      RcjaxError: a class of the data is not one of a model's.
    """
    folder = None if out is None else as_path(out)
    if folder:
        inputs = {"the data": [data] if isinstance(data, str | os.PathLike) else []}
        for name in ("report.json", "report.html"):
            outputs.check_output(folder / name, inputs)
    examples, loaded = open_examples(data, labels=labels), load_all(models, host)
    predictors = {name: model.predictor for name, model in loaded.items()}
    histories = {
        name: history(model.folder)
        for name, model in loaded.items()
        if model.folder and (model.folder / METRICS).is_file()
    }
    report = {
        "data": os.fspath(data) if isinstance(data, str | os.PathLike) else "the pictures given",
        "quick": quick,
        **measure(predictors, examples, QUICK if quick else FULL),
    }
    for entry in report["models"]:
        entry |= histories.get(entry["name"], {})
    if folder:
        outputs.write_record(folder / "report.json", report, _Report)
        outputs.write_text(folder / "report.html", render_page(report, predictors, examples), PAGE)
    return report
