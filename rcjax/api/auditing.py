"""Audits models that are given by name, and stores the report."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rcjax.api.models import Loaded, load_all
from rcjax.auditing.agenda import make_agenda
from rcjax.auditing.commands import Commands
from rcjax.auditing.embedding_search import as_search
from rcjax.auditing.field import Field, add_field
from rcjax.auditing.files import check_folder, write_report
from rcjax.auditing.gate import as_threshold, check_labels, gate
from rcjax.auditing.models import AuditedModel
from rcjax.auditing.report import Reporter
from rcjax.auditing.scoring import FULL, QUICK, Scorer
from rcjax.auditing.text import format_decision
from rcjax.auditing.unseen import (
    TooFewUnseenError,
    open_pairs,
    open_with_any_labels,
    remembered_folders,
    unseen,
)
from rcjax.changes import imagenet_c
from rcjax.changes.change import Change
from rcjax.core.counts import MIN_FIELD_PHOTOS
from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import METRICS, is_run
from rcjax.core.paths import PathLike, as_path
from rcjax.core.progress import job, part
from rcjax.data.inputs import Images
from rcjax.data.sources import source_name
from rcjax.evaluation.annotated import are_spatial, open_annotated
from rcjax.evaluation.digests import digests_of
from rcjax.evaluation.eval_set import EvalSet, open_eval_set, takes_labels
from rcjax.evaluation.inputs import PAPER_CHANGES
from rcjax.evaluation.pairs import PAIRED, PAIRED_CHANGE, check_two_folders, is_paired
from rcjax.hosts.predictor import Model, Predictor, predictor_of
from rcjax.repairing.against import Against, as_changes, with_parts
from rcjax.repairing.field.diagnosis import CLEAN_PHOTOS, diagnose
from rcjax.repairing.field.photos import check_field, choose_field
from rcjax.training.history import loss_curves

logger = logging.getLogger(__name__)

_EARLY = "A first decision, with rough figures:\n\n%s\n\nThe audit now goes on to the rest.\n"


@job("Auditing")
def audit(
    models: Model | Iterable[Model] | Mapping[str, Model],
    data: Images,
    *,
    against: Against | None = None,
    like: Images | None = None,
    pairs: tuple[PathLike, PathLike] | None = None,
    out: PathLike | None = None,
    quick: bool = False,
    figures: bool = False,
    labels: bool = True,
    host: Model | None = None,
    fail_under: float | None = None,
) -> dict[str, Any]:
    """Finds out which changes to photos hurt a model, and says what to do about them.

    Args:
      models: what `load` takes, or predictors: one, a list, or a dict by name. Given a host and its
        repair, the report says whether the repair is worth shipping.
      data: a data source, whose test split is used if it has one; or images without labels, as
        `Predictor.predict` takes them. Photos that a repair learned from are left out.
      against: the changes to score, as `repair` takes them. By default they are the usual ones.
        "imagenet-c" or "imagenet-c:3" adds "imagenet_c".
      like: 20 or more photos from where the models will work. The report's "field" then says how
        they differ from `data`. If they have labels, those decide whether to ship a repair.
      pairs: two folders with the same pictures before and after a change, which is scored as
        "paired". Without `against`, a repair's own pairs are used if they are still there.
      out: a folder for report.json and report.html.
      quick: uses samples of the images, and coarser curves.
      figures: also makes the papers' figures, which takes about as long again.
      labels: whether to take subfolders for classes. A detector or a segmenter is scored against
        any boxes or masks that lie with the photos. Other models take no labels.
      host: as for `load`, for those of the models that have lenses.
      fail_under: a score from 0 to 1. The report's "gate" then says whether every score reaches it.

    Returns:
      The content of report.json. Each of its "models" has its scores by change, such as "top1" or
      "map", its
      "verdicts", and its "advice", whose "command" repairs it.

    Raises:
      RcjaxError: a change is unknown, a class of the data is not one of a model's, a repair has
        learned from nearly all the photos, or `fail_under` is given and labels are missing.
    """
    asked, folder = _parse(against), None if out is None else as_path(out)
    check_two_folders(pairs)
    least = None if fail_under is None else as_threshold(fail_under)
    source = _name_of(data)
    if like is not None:
        check_field(data, like, len(open_eval_set(like, labels=False)))
    loaded, budget = load_all(models, host), QUICK if quick else FULL
    audited = {name: _audited(model, loaded.values()) for name, model in loaded.items()}
    predictors = [model.predictor for model in loaded.values()]
    if folder:
        check_folder(folder, [source, _name_of(like)], predictors)

    if is_spatial := are_spatial(predictors):
        if figures:
            raise RcjaxError("The papers' figures aren't defined for boxes or masks.")
        images = open_annotated(data, predictors, labels=labels)
    else:
        labels = labels and takes_labels(*predictors)
        images = open_eval_set(data, labels=labels)
    for name, model in loaded.items() if labels else ():  # Refuses them before the long wait.
        images.labels_for(model.predictor, name)
    if least is not None and source and labels:
        check_labels(source, images)
    images = unseen(images, predictors, budget.clean)
    if folders := _pair_folders(pairs, asked, predictors):
        paired = open_pairs(
            folders, predictors, budget.clean, labels=bool(images.classes) and not is_spatial
        )
        images = dataclasses.replace(images, pairs=paired)

    field, recipes = None, None
    if like is not None:
        with part(0.4 if asked else 0.7):
            field, recipes = _diagnosed(like, images, predictors, budget.clean, labels=labels)

    agenda = make_agenda(asked, audited.values(), images, recipes, gated=least is not None)
    agenda = agenda._replace(with_figures=figures)
    scored = [x if x.classes else as_search(x, images) for x in predictors]
    scorer = Scorer(dict(zip(loaded, scored, strict=True)), images, agenda, budget)
    reporter = Reporter(scorer, audited)
    with part(0.6 if field else 0.97):
        scorer.score_until_settled()
        if scorer.has_more_to_do and not field:
            early = reporter.report(Commands(images, source, folders, folder))
            logger.info(_EARLY, format_decision(early), extra={"is_early_result": True})
        scorer.finish()
    report: dict[str, Any] = {"data": source or "the pictures given", "quick": quick}
    report |= reporter.report(Commands(images, source, folders, folder))
    if agenda.corruptions:
        report["imagenet_c"] = reporter.corruptions()
    if field:
        commands = Commands(images, source, folders, folder)
        add_field(report, field, audited, commands, keeps_advice=bool(asked or folders))

    for entry, model in zip(report["models"], loaded.values(), strict=True):
        if model.folder and (model.folder / METRICS).is_file():
            entry |= loss_curves(model.folder)
    if least is not None:
        report["gate"] = gate(report, images, least)
    if folder:
        write_report(folder, report, reporter, field)
    return report


def _parse(against: Against | None) -> dict[str, Change]:
    if against is None:
        return {}
    papers = {name: change for name, change in PAPER_CHANGES.items() if name != "none"}
    if not (changes := as_changes(against, papers | imagenet_c.GRIDS | {PAIRED: PAIRED_CHANGE})):
        raise RcjaxError("No change is named. Name one, such as blur, or leave `against` out.")
    with_parts(changes, has_pairs=True)  # Refuses a sum that pairs can't show.
    if any(change.is_benchmark for change in changes.values()):
        imagenet_c.package()
    return changes


def _name_of(images: Images | None) -> str | None:
    return source_name(images) if isinstance(images, str | os.PathLike) else None


def _diagnosed(
    like: Images, clean: EvalSet, models: Sequence[Predictor], most: int | None, *, labels: bool
) -> tuple[Field, dict[str, Change]]:
    """The field photos as the first model's host sees them, and the recipes to score."""
    first, data = models[0], open_with_any_labels(like, models, labels=labels)
    host = predictor_of(first.host) if first.has_lenses and first.host else first
    exif, some = host.preprocessing.exif, clean.sample(CLEAN_PHOTOS).indices.tolist()
    digests = digests_of(clean.dataset(exif), some, clean.skipped)
    if len(digests) < MIN_FIELD_PHOTOS:
        raise RcjaxError(
            f"Too few clean photos to compare the field's with: --like needs at least "
            f"{MIN_FIELD_PHOTOS}, and has {len(digests)}."
        )
    chosen = choose_field(data.dataset(exif), set(digests.values()), 0, data.skipped)
    diagnosis = diagnose(host, clean.dataset(exif).take(np.array(list(digests))), chosen.photos)
    try:
        data, are_seen = unseen(data, models, most).sample(most), False
    except TooFewUnseenError:
        data, are_seen = data.sample(most), True
    pictures = [
        (diagnosis.pixels[x.places[: len(x.simulated)]], x.simulated) for x in diagnosis.groups
    ]
    suspects = (x.recipe.change for x in diagnosis.groups if x.finding != "harmless")
    recipes = {change.name: change for change in suspects if change} | diagnosis.changes
    return Field(data, _name_of(like), are_seen, diagnosis.record(), pictures), recipes


def _pair_folders(
    given: Sequence[PathLike] | None, asked: Mapping[str, Change], models: Iterable[Predictor]
) -> list[str]:
    is_asked = any(map(is_paired, asked.values()))
    if (given or is_asked) and asked.get(PAIRED, PAIRED_CHANGE) != PAIRED_CHANGE:
        raise RcjaxError(f"The name {PAIRED!r} stands for the pairs. Give the change another.")
    folders = given or (remembered_folders(models) if is_asked or not asked else None)
    if is_asked and not folders:
        raise RcjaxError(f"An audit can't simulate {PAIRED!r}. Give --pairs BEFORE AFTER.")
    return [_shortened(source_name(as_path(folder))) for folder in folders or ()]


def _audited(model: Loaded, others: Iterable[Loaded]) -> AuditedModel:
    """A repair's host goes by the name that it is audited under, rather than that of a copy."""
    predictor = model.predictor
    plain = (x for x in (model, *others) if x.folder and not x.predictor.has_lenses)
    names = (str(x.folder) for x in plain if x.predictor.fingerprint == predictor.fingerprint)
    own = predictor.host.name if predictor.host and not predictor.resized_to else None
    host = next(names, None) or (own and _shortened(own))
    return AuditedModel(predictor, host, _trained_on_warps(host))


def _shortened(name: str) -> str:
    return os.path.relpath(name) if Path(name).is_relative_to(Path.cwd()) else name


def _trained_on_warps(host: str | None) -> bool:
    if not host or not is_run(folder := as_path(host)):
        return False
    from rcjax.training.workdir.records import read_config

    return "RTS" in read_config(folder).method.transform
