"""Runs the experiment that a config describes."""

import logging
import os
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rcjax import parallel
from rcjax.experiment import rccnn
from rcjax.experiment.config import with_defaults
from rcjax.experiment.limits import check_limits
from rcjax.experiment.workdir import RESULTS, check_is_ours
from rcjax.storage import read_json, write_json

logger = logging.getLogger(__name__)

_EXPERIMENTS = {"rccnn": rccnn.run}


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """Trains a model in `workdir`, scores it, and returns what it wrote to results.json.

    Calling it again resumes an interrupted run, and gives a finished run's results at once.

    Raises:
      RcjaxError: the config or the data is wrong, `workdir` holds another run, or the loss
        became NaN.
    """
    config, folder = with_defaults(config), Path(workdir).expanduser()
    check_limits(config)
    check_is_ours(folder, config)
    if (folder / RESULTS).exists():
        logger.info("The run in %s is already complete.", folder)
    else:
        parallel.check_batch_size(config.train.batch_size)
        write_json(folder / RESULTS, _EXPERIMENTS[config.experiment](config, folder))
    return read_json(folder / RESULTS)
