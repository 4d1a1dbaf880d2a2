"""Opens a stored model."""

import os
from pathlib import Path

from rcjax.errors import RcjaxError
from rcjax.experiment import lenses, repairing, workdir
from rcjax.experiment.hosts import Model, open_host
from rcjax.predictor import Predictor
from rcjax.repairing.files import is_repair

PathLike = str | os.PathLike[str]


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
    folder = Path(model).expanduser()
    if workdir.is_run(folder) and workdir.read_config(folder).experiment == "lenses":
        return lenses.load(workdir.open_run(folder), folder, host)
    if is_repair(folder):
        return repairing.open_repair(folder, host).predictor()
    if host is not None:
        raise RcjaxError(f"{model} has no lenses, so it takes no host.")
    return open_host(model).predictor()
