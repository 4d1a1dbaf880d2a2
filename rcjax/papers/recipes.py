"""Runs the experiment that a config describes."""

import functools
import logging
import os
from typing import Any

from ml_collections import ConfigDict

from rcjax.core.model_files import RESULTS
from rcjax.core.paths import PathLike, as_path
from rcjax.papers.feature_lenses import recipe as lenses
from rcjax.papers.rccnn import recipe as rccnn
from rcjax.training.config.limits import validated
from rcjax.training.config.settings import get_config
from rcjax.training.workdir.claiming import complete

logger = logging.getLogger(__name__)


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
    config = validated(get_config(config) if isinstance(config, str | os.PathLike) else config)
    folder = as_path(workdir)
    if profile and (folder / RESULTS).exists():
        logger.warning("A finished run has no steps to trace. Profile in a new workdir.")
    if config.experiment == "rccnn":
        return complete(folder, config, functools.partial(rccnn.run, profile=profile))
    run = functools.partial(lenses.run, profile=profile)
    return complete(folder, config, run, lenses.check_host)


def check_config(config: ConfigDict) -> None:
    """Finds the mistakes that need neither the data, the host nor the devices to show."""
    config = validated(config)
    {"rccnn": rccnn.check, "lenses": lenses.check}[config.experiment](config)
