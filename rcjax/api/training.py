"""`rcjax.train_and_evaluate`."""

import os
from typing import Any

from ml_collections import ConfigDict

from rcjax.core.paths import PathLike, as_path
from rcjax.papers import recipes
from rcjax.training.config.settings import get_config


def train_and_evaluate(
    config: ConfigDict | PathLike, workdir: PathLike, *, profile: bool = False
) -> dict[str, Any]:
    """Trains a model, and scores it on held-out images under changes.

    Calling it again resumes an interrupted run, and gives a finished run's results if its data and
    its host are unchanged.

    Args:
      config: the settings from `get_config`, or the name that it takes, such as "rccnn:cifar10".
      workdir: the folder for the run's checkpoints and results. `load` opens it as a model.
      profile: also writes a trace of ten steps in the workdir's tensorboard/.

    Returns:
      What it wrote to results.json, such as ["top1"][change], an accuracy from 0 to 1.

    Raises:
      RcjaxError: the config or the data is wrong, `workdir` holds another run, or the loss became
        NaN.
    """
    config = get_config(config) if isinstance(config, str | os.PathLike) else config
    return recipes.run(config, as_path(workdir), profile=profile)
