"""Runs the experiment that a config describes."""

import functools
import logging
import os
from typing import Any

from ml_collections import ConfigDict

from rcjax.experiment import lenses, rccnn
from rcjax.experiment.config import with_defaults
from rcjax.experiment.limits import check_limits
from rcjax.experiment.workdir import RESULTS, complete
from rcjax.paths import as_path

logger = logging.getLogger(__name__)

_EXPERIMENTS = {"rccnn": rccnn.run, "lenses": lenses.run}


def train_and_evaluate(
    config: ConfigDict, workdir: str | os.PathLike[str], *, profile: bool = False
) -> dict[str, Any]:
    """Trains a model in `workdir`, scores it, and returns what it wrote to results.json.

    Calling it again resumes an interrupted run, and gives a finished run's results at once.
    With `profile`, it also writes a trace of ten steps in the workdir's tensorboard/.

    Raises:
      RcjaxError: the config or the data is wrong, `workdir` holds another run, or the loss
        became NaN.
    """
    config = with_defaults(config)
    check_limits(config)
    if profile and (as_path(workdir) / RESULTS).exists():
        logger.warning("A finished run has no steps to trace. Profile in a new workdir.")
    run = functools.partial(_EXPERIMENTS[config.experiment], profile=profile)
    return complete(as_path(workdir), config, run)
