"""Opens a stored model."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from rcjax.errors import RcjaxError
from rcjax.experiment import lenses, repairing, workdir
from rcjax.experiment.hosts import Model, open_host
from rcjax.paths import PathLike, as_path
from rcjax.predictor import Predictor
from rcjax.repairing.files import is_repair


def load(model: PathLike, *, host: Model | None = None) -> Predictor:
    """Opens a model, with its preprocessing and class names.

    Args:
      model: a workdir, at its newest checkpoint; a repaired model's folder; a timm or Transformers
        ResNet, by hub name or folder; or a torchvision ResNet's state dict, in a .safetensors file.
      host: for lenses or a repair, where the host is now if it has moved, or the host itself if it
        came from `from_flax`.

    Raises:
      RcjaxError: there is no such model, its architecture can't be imported, or the lenses were
        trained on another host.
    """
    folder = as_path(model)
    if _is_lens_run(folder):
        return lenses.load(workdir.open_run(folder), folder, host)
    if is_repair(folder):
        return repairing.open_repair(folder, host).predictor()
    if host is not None:
        raise RcjaxError(f"{model} has no lenses, so it takes no host.")
    return open_host(model).predictor()


class Loaded(NamedTuple):
    predictor: Predictor
    folder: Path | None


def load_all(
    models: Model | Iterable[Model] | Mapping[str, Model], host: Model | None
) -> dict[str, Loaded]:
    """Opens several models, under distinct names. `host` is for those that have one."""
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        named = {}
        for model in [models] if isinstance(models, str | os.PathLike | Predictor) else models:
            name = "model" if isinstance(model, Predictor) else os.fspath(model)
            name = name.encode(errors="backslashreplace").decode()  # A plot can't draw stray bytes.
            named[f"{name} ({len(named) + 1})" if name in named else name] = model
    if not named:
        raise RcjaxError("Give at least one model.")

    def open_one(model: Model) -> Loaded:
        if isinstance(model, Predictor):
            return Loaded(model, None)
        folder = as_path(model)
        has_host = _is_lens_run(folder) or is_repair(folder)
        return Loaded(load(model, host=host if has_host else None), folder)

    return {name: open_one(model) for name, model in named.items()}


def _is_lens_run(folder: Path) -> bool:
    return workdir.is_run(folder) and workdir.read_config(folder).experiment == "lenses"
