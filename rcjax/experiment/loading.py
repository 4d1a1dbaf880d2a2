"""Opens a stored model."""

import logging
import os
from pathlib import Path

from rcjax.errors import RcjaxError
from rcjax.experiment import rccnn, workdir
from rcjax.predictor import Predictor
from rcjax.training.checkpoints import saved_steps

logger = logging.getLogger(__name__)

_EXPERIMENTS = {"rccnn": rccnn.load}


def load(model: str | os.PathLike[str]) -> Predictor:
    """Opens the model in a workdir, at its newest checkpoint. The training data isn't needed.

    Raises:
      RcjaxError: there is no model there.
    """
    folder = Path(model).expanduser()
    if not (folder / workdir.CONFIG).is_file():
        reason = f"has no {workdir.CONFIG}" if folder.exists() else "does not exist"
        raise RcjaxError(f"{model} {reason}. Give the workdir of a run.")
    config = workdir.read_config(folder)
    steps = saved_steps(folder / workdir.CHECKPOINTS)
    if not steps:
        raise RcjaxError(f"The run in {model} has no checkpoint yet. Let it train further.")
    if steps[-1] < config.train.steps:
        logger.warning("The run in %s is at step %d of %d.", model, steps[-1], config.train.steps)
    return _EXPERIMENTS[config.experiment](config, folder)
