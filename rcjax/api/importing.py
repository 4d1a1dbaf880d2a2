"""Imports a model that was made elsewhere into a folder that every command opens."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Sequence

from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import is_import, is_repair, is_run
from rcjax.core.paths import PathLike, as_path, is_remote
from rcjax.evaluation.scale_trial import open_trial_photos, with_best_scale
from rcjax.hosts.class_lists import read_classes
from rcjax.hosts.classes import imagenet_classes
from rcjax.hosts.importers import stored
from rcjax.hosts.importers.hub import hub_name, missing_error
from rcjax.hosts.importers.options import ImportOptions, given_settings
from rcjax.hosts.importers.saved import SavedModel
from rcjax.hosts.importers.table import run_importer
from rcjax.hosts.predictor import Predictor, predictor_of
from rcjax.hosts.spatial.task import SpatialTask

logger = logging.getLogger(__name__)


def import_model(
    source: PathLike,
    out: PathLike,
    *,
    arch: str | None = None,
    classes: PathLike | Iterable[str] | None = None,
    size: int | tuple[int, int] | None = None,
    resize: int | tuple[int, int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    photos: PathLike | None = None,
    squash: bool = False,
    letterbox: int | None = None,
    interpolation: str | None = None,
    task: str | None = None,
    boxes: str | None = None,
    embedding: bool = False,
    output: str | None = None,
    key: str | None = None,
) -> Predictor:
    """Converts a model, checks it against its source, and stores it for `load`.

    What is left out here is read from the model's files. If they don't give its size or the
    scale of its pixels, that is an error, which lists the usual choices.

    Args:
      source: an .onnx file; a timm or Transformers model, by hub name or folder; or weights in a
        .safetensors, .pt, .pth or .ckpt file.
      out: the folder to store it in. Opening that needs no PyTorch.
      arch: for a file of weights, timm's or torchvision's name for its architecture, or the hub
        name or folder of the model that it was fine-tuned from.
      classes: the training folder, a file of names, or the names, in the order of the outputs.
        ImageNet's are "imagenet", or "background+imagenet" for 1,001.
      size: the model's input in pixels: a square's side, or (height, width).
      resize: what a picture's short side is scaled to, before the central `size` is kept.
      mean, std: per channel, on the scale of 0 to 1, as in torchvision.
      bgr: the model takes blue first, as from OpenCV. `mean` and `std` are then in that order.
      photos: labelled photos, on which to find `mean`, `std` and `bgr` by trying the usual ones.
      squash: scales both sides, as `Resize((224, 224))` does.
      letterbox: scales the whole picture to fit, and pads it with this level, such as 114.
      interpolation: the name of a Pillow filter, such as "bicubic", or "opencv" for `cv2.resize`.
      task: what the output means: "classes", "labels" (several for a picture), "values",
        "embedding", "boxes", "masks", or "raw" for any other tensors.
      boxes: a detector's layout: "yolox", "yolov5", "yolov8", "detr" or "xyxy".
      embedding: short for task="embedding".
      output: the name of the one to use, of an ONNX file's outputs.
      key: in a checkpoint with several networks, the prefix of the one to use.

    Returns:
      The imported model, as `load(out)` would open it, and with a `report`.

    Raises:
      RcjaxError: the source is damaged or unsuitable, a setting is unknown, or the outputs don't
        match.
    """
    if embedding and task not in (None, "embedding"):
        raise RcjaxError(f"Give --task {task} or --embedding, not both.")
    given = given_settings(
        size=size,
        resize=resize,
        mean=mean,
        std=std,
        bgr=bgr or None,
        squash=squash or None,
        letterbox=letterbox,
        interpolation=interpolation,
        boxes=boxes,
        task="embedding" if embedding else task,
        classes=None if classes is None else _names(classes),
    )
    if photos is not None and (mean is not None or std is not None):
        raise RcjaxError("--photos finds the --mean and the --std. Give those or it, not both.")
    name, folder = _source_name(source), as_path(out)
    stored.FOLDER.check_destination(folder)
    labelled = None if photos is None else open_trial_photos(photos)

    may_guess = frozenset({"mean", "std"} if labelled else ())
    options = ImportOptions(given, arch, key, output, always_check=True, may_guess=may_guess)
    imported = run_importer(SavedModel(name, options))
    if labelled and isinstance(imported.host.task, SpatialTask):
        raise RcjaxError("--photos works only for a classifier. Give the --mean and the --std.")
    if labelled:
        imported = with_best_scale(imported, labelled, name)
    stored.save(folder, imported, name)
    imported.host.name = str(folder.resolve())
    lines = [f"Imported {name} into {folder}", imported.table(), imported.check, *imported.advice()]
    report = {"guessed": imported.defaults(), "summary": "\n".join(lines)}
    logger.log(
        logging.WARNING if imported.advice() else logging.INFO,
        "%s",
        report["summary"],
        extra={"is_result": True},
    )
    return dataclasses.replace(predictor_of(imported.host), report=report)


def _names(classes: PathLike | Iterable[str]) -> Sequence[str]:
    if not isinstance(classes, str | os.PathLike):
        return list(classes)
    if classes in ("imagenet", "background+imagenet") and not as_path(classes).exists():
        return imagenet_classes(background=classes != "imagenet")
    return read_classes(as_path(classes))


def _source_name(source: PathLike) -> str:
    if callable(source):
        raise RcjaxError(
            "Save the model first, with torch.onnx.export or torch.save, and give the "
            "file. Or wrap it with rcjax.from_function or rcjax.from_flax."
        )
    if name := hub_name(str(source)):
        return name
    path = as_path(source)
    if is_remote(path):
        raise RcjaxError(f"Copy {source} to a local folder first.")
    if is_import(path) or is_run(path) or is_repair(path):
        raise RcjaxError(
            f"{source} is rcjax's own already. Give it as the MODEL of any command, or "
            "import its source again."
        )
    if not path.exists():
        raise missing_error(str(source))
    return str(path)
