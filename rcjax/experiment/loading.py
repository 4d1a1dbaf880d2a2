"""Opens a stored model."""

import os
from pathlib import Path

from rcjax.errors import RcjaxError
from rcjax.experiment import lenses, workdir
from rcjax.experiment.hosts import open_host
from rcjax.predictor import Predictor

PathLike = str | os.PathLike[str]


def load(model: PathLike, *, host: PathLike | None = None) -> Predictor:
    """Opens a model, with its preprocessing and class names.

    Args:
      model: a workdir, at its newest checkpoint; a timm or Transformers ResNet, by hub name or
        folder; or a torchvision ResNet's state dict, in a .safetensors file.
      host: for a workdir of lenses, where their host is now, if it has moved.

    Raises:
      RcjaxError: there is no such model, its architecture can't be imported, or the lenses were
        trained on another host.
    """
    folder = Path(model).expanduser()
    if workdir.is_run(folder) and workdir.read_config(folder).experiment == "lenses":
        moved_to = None if host is None else os.fspath(host)
        return lenses.load(workdir.open_run(folder), folder, moved_to)
    if host is not None:
        raise RcjaxError(f"{model} is not a workdir of lenses, so it takes no host.")
    return open_host(os.fspath(model)).predictor()
