"""Audits models that are given by name, and stores the report."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from rcjax.api.models import load_all
from rcjax.auditing.files import check_folder, write_report
from rcjax.auditing.headless import as_search
from rcjax.auditing.measuring import FULL, QUICK, measure
from rcjax.core.model_files import METRICS
from rcjax.core.paths import as_path
from rcjax.data.inputs import Images
from rcjax.evaluation.examples import open_examples
from rcjax.hosts.predictor import Model
from rcjax.training.history import loss_curves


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
        check_folder(folder, {"the data": [data] if isinstance(data, str | os.PathLike) else []})
    examples, loaded = open_examples(data, labels=labels), load_all(models, host)
    predictors = {name: model.predictor for name, model in loaded.items()}
    headless = [name for name, model in predictors.items() if not model.classes]
    examples = dataclasses.replace(examples, classes=()) if headless else examples
    predictors |= {name: as_search(predictors[name], examples) for name in headless}
    histories = {
        name: loss_curves(model.folder)
        for name, model in loaded.items()
        if model.folder and (model.folder / METRICS).is_file()
    }
    report = {
        "data": os.fspath(data) if isinstance(data, str | os.PathLike) else "the pictures given",
        "quick": quick,
        **measure(predictors, examples, QUICK if quick else FULL),
    }
    report["summary"] += [
        f"{name} has no classes, so its answer is the clean image with the nearest embedding. "
        "No labels are used."
        for name in headless
    ]
    for entry in report["models"]:
        entry |= histories.get(entry["name"], {})
    if folder:
        write_report(folder, report, predictors, examples)
    return report
