"""Trains by a config that may be given by name."""

import os
from typing import Any

from ml_collections import ConfigDict

from rcjax.core.paths import PathLike, as_path
from rcjax.papers import recipes
from rcjax.training.config.settings import get_config


def train_and_evaluate(
    config: ConfigDict | PathLike, workdir: PathLike, *, profile: bool = False
) -> dict[str, Any]:
    """Trains a model in `workdir`, scores it, and returns what it wrote to results.json.

    `config` is a config, or what `get_config` takes. Calling it again resumes an interrupted run,
    and gives a finished run's results if its data and its host are unchanged. With `profile`, it
    also writes a trace of ten steps in the workdir's tensorboard/.

    Raises:
      RcjaxError: the config or the data is wrong, `workdir` holds another run, or the loss
        became NaN.
    """
    config = get_config(config) if isinstance(config, str | os.PathLike) else config
    return recipes.run(config, as_path(workdir), profile=profile)
