"""Opens photos with their true boxes or masks, if they have any, in a model's own classes."""

import dataclasses
import logging
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import as_path, kind_of
from rcjax.data import layout
from rcjax.data.annotations import coco, yolo
from rcjax.data.annotations.annotations import Annotations
from rcjax.data.annotations.masks import find_masks
from rcjax.data.annotations.photos import folders_above
from rcjax.data.files import Folder
from rcjax.data.inputs import Images
from rcjax.data.tables.rows import read_text
from rcjax.evaluation.eval_set import EvalSet, open_eval_set
from rcjax.evaluation.region_metrics import require_coco
from rcjax.hosts.class_lists import read_classes
from rcjax.hosts.predictor import Predictor
from rcjax.hosts.spatial.boxes import Detection
from rcjax.hosts.spatial.masks import Segmentation
from rcjax.hosts.spatial.task import SpatialTask

logger = logging.getLogger(__name__)

_NAME_FILES = "data.yaml", "classes.txt", "obj.names"


def are_spatial(models: Collection[Predictor]) -> bool:
    """Whether they give boxes, or masks. If one does, they must all give the same."""
    if not any(isinstance(model.task, SpatialTask) for model in models):
        return False
    if len(tasks := sorted({model.task.name for model in models})) > 1:
        raise RcjaxError(f"These models give {' and '.join(tasks)}. Audit each kind by itself.")
    if tasks == [Detection.name]:
        require_coco()
    return True


def open_annotated(data: Images, models: Collection[Predictor], *, labels: bool) -> EvalSet:
    """Opens the test split, or the validation split if only that has labels."""
    model, *others = models
    images = open_eval_set(data, labels=False, spatial=True)
    if not labels or not isinstance(data, str | os.PathLike):
        return images
    source = images.source
    for split in ("test", "validation") if source.test or source.validation else ("train",):
        paths = (dataset := getattr(source, split)) and dataset.paths
        if paths and (found := _find(as_path(data), paths, model)):
            some = open_eval_set(data, labels=False, spatial=True, split=split)
            some = some.select(np.array([x for x in some.indices if paths[x] in found.labels]))
            if not found.names and any(x.classes != model.classes for x in others):
                raise RcjaxError(
                    f"The labels in {found.place} only number their classes, and the models number "
                    "theirs differently. Audit each by itself."
                )
            names = tuple(found.names.values()) if found.names else model.classes
            _announce(found, len(paths))
            return dataclasses.replace(some, classes=names, annotations=found)
    layouts = "masks" if isinstance(model.task, Segmentation) else "YOLO's or COCO's labels"
    logger.warning("Found no %s in %s, so those photos are scored without labels.", layouts, data)
    return images


def _find(source: Path, photos: Sequence[str], model: Predictor) -> Annotations | None:
    if isinstance(model.task, Segmentation):
        return find_masks(photos, len(model.classes))
    if source.suffix.lower() == ".json":
        return coco.read_labels(photos, source)
    if files := yolo.find_labels(photos):
        names = _yolo_names(source, next(iter(files.values())).parent)
        return yolo.read_labels(photos, files, names, len(model.classes))
    read = (coco.read_labels(photos, file) for file in dict.fromkeys(coco.find_files(photos)))
    if len(found := [each for each in read if each.labels]) > 1:
        raise RcjaxError(
            f"Both {found[0].place} and {found[1].place} label these photos. Give one of those "
            "files in place of the folder."
        )
    return found[0] if found else None


def _yolo_names(source: Path, labels: Path) -> list[str] | None:
    """They are listed beside the labels, or in a folder that holds only splits and labels."""
    if kind_of(source) == "file":
        return read_classes(source)
    for folder in folders_above(labels):
        listed = (x for x in Folder(folder).files(".yaml", ".yml") if _names_classes(x))
        if files := [folder / x for x in _NAME_FILES if kind_of(folder / x)] or [*listed]:
            return read_classes(files[0])
        if layout.subject_of(folder.name) - {"labels", "obj"}:
            break
    return None


def _names_classes(file: Path) -> bool:
    return bool(re.search(r"(?m)^names\s*:", read_text(file)))


def _announce(found: Annotations, photos: int) -> None:
    text = f"Scoring against the labels in {found.place}."
    if found.names is None:
        text += " They name no classes, so their numbers are taken for the model's own."
    if found.without_file:
        text += f" {found.without_file:,} of {photos:,} photos have no file, so count as empty."
    if missing := photos - len(found.labels):
        text += f" The {missing:,} of {photos:,} photos that have none are left out."
    logger.warning("%s", text)
