"""Imports a model that was made elsewhere into a folder that every command opens."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Sequence
from typing import Any, get_args

import numpy as np

from rcjax.core.counts import MAX_SIDE, as_count
from rcjax.core.errors import RcjaxError, choose
from rcjax.core.model_files import is_import, is_repair, is_run
from rcjax.core.paths import PathLike, as_path, is_remote
from rcjax.hosts.class_lists import read_classes
from rcjax.hosts.importers import stored
from rcjax.hosts.importers.saved import Choices, SavedModel, is_hub_name
from rcjax.hosts.importers.settling import Filter
from rcjax.hosts.importers.table import run_importer
from rcjax.hosts.predictor import Predictor, predictor_of

logger = logging.getLogger(__name__)


def import_model(
    source: PathLike,
    out: PathLike,
    *,
    arch: str | None = None,
    classes: PathLike | Iterable[str] | None = None,
    size: int | None = None,
    resize: int | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    squash: bool = False,
    interpolation: str | None = None,
    embedding: bool = False,
    key: str | None = None,
) -> Predictor:
    """Converts a model, checks it against its source, and stores it for `load`.

    What is left out here is read from the model's files or else guessed. The result's `report`
    says which, and a guess is logged as a warning.

    Args:
      source: an .onnx file; a timm or Transformers model, by hub name or folder; or weights in a
        .safetensors, .pt, .pth or .ckpt file.
      out: the folder to store it in. Opening that needs no PyTorch.
      arch: for a file of weights, timm's or torchvision's name for its architecture, or the hub
        name or folder of the model that it was fine-tuned from.
      classes: the training folder, a file of names, or the names, in the order of the logits.
      size: the side of the model's input, in pixels.
      resize: what a picture's short side is scaled to, before the central `size` is kept.
      mean, std: per channel, on the scale of 0 to 1, as in torchvision.
      squash: scales both sides, as `Resize((224, 224))` does.
      interpolation: the name of a Pillow filter, such as "bicubic".
      embedding: the output is an embedding, though it may look like scores.
      key: in a checkpoint with several networks, the prefix of the one to use.

    Returns:
      The imported model, as `load(out)` would open it, and with a `report`.

    Raises:
      RcjaxError: the source is damaged or unsuitable, or the outputs don't match.
    """
    setup: Any = {"squash": True} if squash else {}
    for name, side in {"size": size, "resize": resize}.items():
        if side is not None:
            setup[name] = as_count(side, f"The {name} in pixels", high=MAX_SIDE)
    if interpolation is not None:
        choose(dict.fromkeys(get_args(Filter)), interpolation, "interpolation")
        setup["interpolation"] = interpolation
    setup |= {
        name: _shares(x, name) for name, x in {"mean": mean, "std": std}.items() if x is not None
    }
    if classes is not None:
        if embedding:
            raise RcjaxError(
                "An embedding has no classes. Give --classes or --embedding, not both."
            )
        is_path = isinstance(classes, str | os.PathLike)
        setup["classes"] = read_classes(as_path(classes)) if is_path else list(classes)  # type: ignore[arg-type]
    name, folder = _source_name(source), as_path(out)
    stored.FOLDER.check_destination(folder)

    imported = run_importer(SavedModel(name, Choices(setup, arch, key, embedding, thorough=True)))
    stored.save(folder, imported, name)
    imported.host.name = str(folder.resolve())
    lines = [f"Imported {name} into {folder}", imported.table(), imported.check, *imported.advice()]
    report = {"guessed": imported.guesses(), "summary": "\n".join(lines)}
    logger.log(
        logging.WARNING if imported.advice() else logging.INFO,
        "%s",
        report["summary"],
        extra={"is_result": True},
    )
    return dataclasses.replace(predictor_of(imported.host), report=report)


def _source_name(source: PathLike) -> str:
    if callable(source):
        raise RcjaxError(
            "Save the model first, with torch.onnx.export or torch.save, and give the "
            "file. Or wrap it with rcjax.from_function or rcjax.from_flax."
        )
    path = as_path(source)
    if is_remote(path):
        raise RcjaxError(f"Copy {source} to a local folder first.")
    if is_import(path) or is_run(path) or is_repair(path):
        raise RcjaxError(
            f"{source} is rcjax's own already. Give it as the MODEL of any command, or "
            "import its source again."
        )
    if not path.exists() and not is_hub_name(str(path)):
        raise RcjaxError(f"{source} does not exist. Give a model's file or folder, or a hub name.")
    return str(path)


def _shares(values: float | Sequence[float], name: str) -> list[float]:
    try:
        shares = np.ravel(np.array(values, float))
    except (TypeError, ValueError):
        shares = np.array([])
    if len(shares) not in (1, 3) or not np.isfinite(shares).all():
        raise RcjaxError(f"The {name} must be one number or three, such as 0.485,0.456,0.406.")
    if abs(shares).max() > 2:
        raise RcjaxError(
            f"The {name} is on the scale of 0 to 1, as in torchvision. Divide it by 255."
        )
    if name == "std" and shares.min() <= 0:
        raise RcjaxError("The std must be above 0.")
    return shares.tolist()
