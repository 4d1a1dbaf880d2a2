"""Audits models that are given by name, and stores the report."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rcjax.api.models import Loaded, load_all
from rcjax.auditing.agenda import make_agenda
from rcjax.auditing.commands import Commands
from rcjax.auditing.files import check_folder, write_report
from rcjax.auditing.gate import as_threshold, gate
from rcjax.auditing.headless import as_search
from rcjax.auditing.report import Reporter
from rcjax.auditing.scoring import FULL, QUICK, Scoring
from rcjax.auditing.subjects import Subject
from rcjax.auditing.text import format_decision
from rcjax.changes.change import Change
from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import METRICS, is_run
from rcjax.core.paths import PathLike, as_path
from rcjax.data.inputs import Images
from rcjax.data.sources import source_name
from rcjax.evaluation.distortions import DISTORTIONS
from rcjax.evaluation.examples import open_examples
from rcjax.hosts.predictor import Model, has_lenses, host_name
from rcjax.repairing.against import Against, as_changes
from rcjax.repairing.photos import PAIRED
from rcjax.training.history import loss_curves

logger = logging.getLogger(__name__)

_EARLY = (
    "A first decision, with rough figures:\n\n%s\n\nThe audit now goes on to the exact figures.\n"
)
_HEADLESS = (
    "{} has no classes, so its answer is the clean image with the nearest embedding. No labels are "
    "used."
)


def audit(
    models: Model | Iterable[Model] | Mapping[str, Model],
    data: Images,
    *,
    against: Against | None = None,
    out: PathLike | None = None,
    quick: bool = False,
    labels: bool = True,
    host: Model | None = None,
    fail_under: float | None = None,
) -> dict[str, Any]:
    """Finds out which changes to photos hurt a model, and says what to do about them.

    Args:
      models: what `load` takes, or predictors: one, a list, or a dict by name. Given a host and its
        repair, the report says whether the repair is worth shipping.
      data: a data source, whose test split is used if it has one; or images without labels, as
        `Predictor.predict` takes them.
      against: the changes to score, as `repair` takes them. By default they are the usual ones, and
        the papers' measures are made too.
      out: a folder for report.json and report.html.
      quick: uses samples of the images, and coarser curves.
      labels: whether to take subfolders for classes.
      host: as for `load`, for those of the models that have lenses.
      fail_under: a score from 0 to 1. The report's "gate" then says whether every score reaches it.

    Returns:
      The content of report.json. Each of its "models" has its scores by change, such as "top1", its
      "verdicts", and its "advice", whose "command" repairs it.

    Raises:
      RcjaxError: a change is unknown, or a class of the data is not one of a model's.
    """
    asked, folder = _parse(against), None if out is None else as_path(out)
    least = None if fail_under is None else as_threshold(fail_under)
    source = source_name(data) if isinstance(data, str | os.PathLike) else None
    if folder:
        check_folder(folder, {"the data": [source] if source else []})
    examples, loaded = open_examples(data, labels=labels), load_all(models, host)
    headless = [name for name, model in loaded.items() if not model.predictor.classes]
    examples = dataclasses.replace(examples, classes=()) if headless else examples
    predictors = {name: model.predictor for name, model in loaded.items()}
    predictors |= {name: as_search(predictors[name], examples) for name in headless}
    for name, predictor in predictors.items():  # A mismatch should be found before the long wait.
        examples.labels_for(predictor, name)
    examples = examples.from_first_readable()

    agenda = make_agenda(asked, predictors, examples, is_gated=least is not None)
    scoring = Scoring(predictors, examples, agenda, QUICK if quick else FULL)
    subjects = {name: _subject(model) for name, model in loaded.items()}
    reporter = Reporter(scoring, subjects, Commands(source, examples, folder))
    scoring.decide()
    if scoring.passes_left:
        logger.info(_EARLY, format_decision(reporter.report()), extra={"is_early_result": True})
    report: dict[str, Any] = {"data": source or "the pictures given", "quick": quick}
    report |= reporter.report(scoring.finish())

    report["summary"] += [_HEADLESS.format(name) for name in headless]
    for entry, model in zip(report["models"], loaded.values(), strict=True):
        if model.folder and (model.folder / METRICS).is_file():
            entry |= loss_curves(model.folder)
    if least is not None:
        report["gate"] = gate(report, least)
    if folder:
        write_report(folder, report, predictors, examples, agenda.changes)
    return report


def _parse(against: Against | None) -> dict[str, Change]:
    if against is None:
        return {}
    papers = {name: change for name, change in DISTORTIONS.items() if name != "none"}
    if not (changes := as_changes(against, papers)):
        raise RcjaxError("No change is named. Name one, such as blur, or leave `against` out.")
    if any(Change(PAIRED, None) in change.parts for change in changes.values()):
        raise RcjaxError(
            f"An audit can't simulate {PAIRED!r}. Give the folder of changed photos as the data."
        )
    return changes


def _subject(model: Loaded) -> Subject:
    predictor, lensed = model.predictor, has_lenses(model.predictor)
    host = str(model.folder) if model.folder and not lensed else _shortened(host_name(predictor))
    return Subject(predictor, host, lensed, _trained_on_warps(host))


def _shortened(name: str | None) -> str | None:
    return os.path.relpath(name) if name and Path(name).is_relative_to(Path.cwd()) else name


def _trained_on_warps(host: str | None) -> bool:
    if not host or not is_run(folder := as_path(host)):
        return False
    from rcjax.training.workdir.records import read_config

    return "RTS" in read_config(folder).method.transform
