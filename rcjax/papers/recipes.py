"""Runs the recipe of the paper that a config's `experiment` names."""

import functools
import logging
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rcjax.core.model_files import RESULTS
from rcjax.core.progress import job
from rcjax.papers.feature_lenses import recipe as lenses
from rcjax.papers.opening import open_host
from rcjax.papers.rccnn import recipe as rccnn
from rcjax.papers.rccnn.stored import check_start
from rcjax.training.config.limits import validated
from rcjax.training.workdir.claiming import complete

logger = logging.getLogger(__name__)


@job("Training")
def run(config: ConfigDict, folder: Path, *, profile: bool = False) -> dict[str, Any]:
    """Trains, resumes or only checks, and returns the content of results.json."""
    config = validated(config)
    if profile and (folder / RESULTS).exists():
        logger.warning("A finished run has no steps to trace. Profile in a new workdir.")
    if config.experiment == "rccnn":
        run = functools.partial(rccnn.run, open_host=open_host, profile=profile)
        return complete(folder, config, run, functools.partial(check_start, open_host=open_host))
    run = functools.partial(lenses.run, profile=profile)
    return complete(folder, config, run, lenses.check_host)


def check_config(config: ConfigDict) -> None:
    """Finds the mistakes that need neither the data, the host nor the devices to show."""
    config = validated(config)
    {"rccnn": rccnn.check, "lenses": lenses.check}[config.experiment](config)
