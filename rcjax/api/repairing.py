"""`rcjax.repair`: checks what it is given, fits the repair, and stores it."""

import contextlib
import dataclasses
import logging
import numbers
from typing import Any

import numpy as np

from rcjax.api.copying import copy_of
from rcjax.core.errors import RcjaxError, choose
from rcjax.core.paths import PathLike, as_path
from rcjax.core.progress import job, part
from rcjax.data.dataset import Dataset
from rcjax.data.inputs import Images
from rcjax.data.streaming import SkippedImages
from rcjax.evaluation.pairs import PAIRED, check_two_folders, match_pairs
from rcjax.evaluation.splits import files_by_split, open_splits
from rcjax.hosts.host import Host
from rcjax.hosts.predictor import Model, Predictor, predictor_of
from rcjax.hosts.record import digests_of
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.papers.opening import open_host
from rcjax.repairing import files
from rcjax.repairing.against import Against, as_changes, with_parts
from rcjax.repairing.checking import check, check_on_field
from rcjax.repairing.examples import Examples, check_enough, choose_examples
from rcjax.repairing.field.diagnosis import Diagnosis, diagnose
from rcjax.repairing.field.photos import check_field, choose_field
from rcjax.repairing.fitting import fit_repair
from rcjax.repairing.orienting.efforts import EFFORTS
from rcjax.repairing.provenance import held_out_pairs, provenance
from rcjax.repairing.workspace import Workspace, progress_in

logger = logging.getLogger(__name__)

_OF_SPLIT = " in the training split"
_MAX_BUDGET = 10


@job("Repairing")
def repair(
    model: Model,
    photos: Images | None = None,
    against: Against = (),
    *,
    like: Images | None = None,
    pairs: tuple[PathLike, PathLike] | None = None,
    out: PathLike | None = None,
    seed: int = 0,
    effort: str = "normal",
    budget: float = 1,
) -> Predictor:
    """Makes a trained model answer on changed photos as it does on clean ones. Needs no labels.

    The result finds out by itself which change it faces, and its embeddings are interchangeable
    with `model`'s. Its `report` says how much it helps on held-out photos.

    Args:
      model: what `load` takes, or a predictor without lenses, such as `from_flax` or
        `from_function` gives.
      photos: at least 40 clean, upright pictures, given as to `Predictor.predict` or as a data
        source, of which only the training split is used. Of more than 1,000, a random 1,000 are.
      against: names such as "jpeg,blur:1-4" or "quarter-turns+noise"; functions from a uint8 RGB
        array to a picture; a list of both; or a dict of functions by name. A function in the list
        can be named in a sum: ["quarter-turns+fade", fade].
      like: 20 or more photos from where the model does worse, with no labels and no clean twins.
        rcjax finds out how they differ and repairs that, or says that there is nothing to repair.
      pairs: two folders with the same pictures under the same names, before and after a change.
      out: a folder to store the repaired model in, for `load`. It gets a copy of the host, unless
        that is Python code. Progress is kept there too, so the same call resumes a stopped fit.
      seed: chooses the photos that are held out, and each network's start.
      effort: what is spent on turns. "fast" downloads nothing. "normal" may find the turn with
        DINOv2, and "best" takes more passes of it and of the model.
      budget: the share of the usual training steps to take, up to 10. Less is quicker and weaker.

    Returns:
      The repaired model, which also has `detect`, `angles`, `angle_confidences`, `changes` and
      a `report`.

    Raises:
      RcjaxError: there are too few photos, a change is unknown, the pairs don't match, the field
        photos are the clean ones, or DINOv2 can't be downloaded.
    """
    changes = with_parts(as_changes(() if against is None else against), has_pairs=bool(pairs))
    check_two_folders(pairs)
    if not changes and not pairs and like is None:
        raise RcjaxError(
            "Say what to repair against, such as common or quarter-turns. Or give photos that the "
            "model fails on with --like, or give pairs."
        )
    if photos is None and not pairs:
        raise RcjaxError("Give a folder of photos to learn from, or pairs.")
    if pairs and PAIRED in changes:
        raise RcjaxError(f"The name {PAIRED!r} stands for the pairs. Give the change another.")
    if not isinstance(seed, int | np.integer) or not 0 <= (seed := int(seed)) < 2**32:
        raise RcjaxError(f"The seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
    if not isinstance(budget, numbers.Real) or not 0 < (budget := float(budget)) <= _MAX_BUDGET:
        raise RcjaxError(f"The budget must be above 0 and at most {_MAX_BUDGET}, not {budget!r}.")
    choose(EFFORTS, effort, "effort")
    folder = None if out is None else as_path(out)
    if folder:
        files.FOLDER.check_destination(folder)
    matched = match_pairs(*pairs) if pairs else []
    training = set(files_by_split(as_path(pairs[0]))["train"] if pairs else ())
    learned = [pair for pair in matched if pair.before in training]
    source = open_splits([] if photos is None else photos, labels=False)
    if pairs:
        check_enough(len(learned), "pairs" + _OF_SPLIT * (len(learned) < len(matched)))
    else:
        has_splits = bool(source(True).test or source(True).validation)
        check_enough(source(True).train.size, "photos" + _OF_SPLIT * has_splits)
    if field_source := like is not None and open_splits(like, labels=False):
        check_field(photos, like, field_source(True).train.size)
    host = open_host(model)
    if isinstance(host.task, SpatialTask):  # Masks are no photos to learn from.
        source = open_splits([] if photos is None else photos, labels=False, spatial=True)
        field_source = like is not None and open_splits(like, labels=False, spatial=True)

    others, skipped = source(host.preprocessing.exif).train, SkippedImages()
    examples = choose_examples(learned, others, changes, host.preprocessing, seed, skipped)
    field = None
    if field_source:
        others = field_source(host.preprocessing.exif).train
        with part(0.4):
            examples, field = _with_field(host, examples, others, skipped)
    if examples.changes:
        names = ", ".join(examples.changes)
        logger.info("Repairing against %s, from %d photos.", names, len(examples))
    if examples.turns and host.onnx and (obstacle := host.onnx.obstacle_to_turns):
        logger.warning(
            "Warning: a repair against turns will work in rcjax, but can't be exported with "
            "--drop-in, as %s. The fit goes on unless you stop it.",
            obstacle,
        )
    with contextlib.ExitStack() as stack:
        host_copy = progress = None
        if folder:  # The copy comes first, as the host's files may change during the fit.
            host_copy = stack.enter_context(copy_of(host))
            settings = digests_of(host), examples.digest(), seed, effort, budget
            progress = stack.enter_context(progress_in(folder, settings))
        work = Workspace(seed, budget, progress)
        with part(0.7 if examples.turns else 0.8):
            result, choices = fit_repair(host, examples, field, effort, work)
        with part(0.85 if field else 1):
            measured, times = check(result, examples)
        for name, row in choices.pop("changes").items():
            measured["changes"][name] |= row
        report = measured | choices | provenance(examples, skipped)
        if field:
            report["field"] |= check_on_field(result, field)
        if pairs:
            report["pairs"] = held_out_pairs(examples, pairs, matched, skipped)
        if folder:
            files.save(folder, result, report, host_copy)
    return result.predictor(report | {"times": times})


def _with_field(
    host: Host, examples: Examples, like: Dataset, skipped: SkippedImages
) -> tuple[Examples, Diagnosis]:
    """Adds the changes that the field photos seem to have, and those photos' digests."""
    field = choose_field(like, set(examples.digests), examples.seed, skipped)
    diagnosis = diagnose(predictor_of(host), examples.originals, field.photos, examples.seed)
    changes, digests = diagnosis.changes | examples.changes, [*examples.digests, *field.digests]
    more: Any = {"changes": changes, "digests": digests, "recipes": list(diagnosis.changes)}
    return dataclasses.replace(examples, **more), diagnosis
