"""The folder of one run: whose it is, and what it records."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rcjax import parallel
from rcjax.errors import RcjaxError
from rcjax.experiment.config import flatten, split_name, with_defaults
from rcjax.experiment.locking import locked
from rcjax.experiment.parts import data_facts, open_data
from rcjax.paths import is_readable
from rcjax.storage import read_json, write_json
from rcjax.training.checkpoints import saved_steps, sound_step

logger = logging.getLogger(__name__)

CONFIG = "config.json"
DATA = "data.json"
RESULTS = "results.json"
CHECKPOINTS = "checkpoints"
HOST = "host.json"


def default_workdir(config_name: str, seed: int) -> Path:
    """Such as runs/rccnn-mnist-R-seed0, whatever the order in which the variants were typed."""
    file, variants = split_name(config_name)
    ordered = sorted(set(variants), key=str.casefold)
    return Path("runs", "-".join([Path(file).stem, *ordered, f"seed{seed}"]))


def is_run(folder: Path) -> bool:
    """A model from the hub has a config.json too."""
    return is_readable(folder / CONFIG) and b'"format_version"' in (folder / CONFIG).read_bytes()


def open_run(workdir: Path) -> ConfigDict:
    """The config of a run that has got far enough to have a model."""
    config, steps = read_config(workdir), saved_steps(workdir / CHECKPOINTS)
    if not steps:
        raise RcjaxError(f"The run in {workdir} has no checkpoint yet. Let it train further.")
    if steps[-1] < config.train.steps:
        logger.warning("The run in %s is at step %d of %d.", workdir, steps[-1], config.train.steps)
    return config


def read_config(workdir: Path) -> ConfigDict:
    return with_defaults(read_json(workdir / CONFIG))


def complete(
    workdir: Path, config: ConfigDict, run: Callable[[ConfigDict, Path], dict[str, Any]]
) -> dict[str, Any]:
    """Returns a workdir's results, after calling `run` to get them if it has none yet."""
    check_is_ours(workdir, config)
    if _is_complete(workdir, config):
        claim(workdir, config, data_facts(*open_data(config)))
        logger.info("The run in %s is already complete.", workdir)
    else:
        parallel.check_batch_size(config.train.batch_size, "train.batch_size")
        with locked(workdir):
            parallel.in_first_process(write_json)(workdir / RESULTS, run(config, workdir))
    return parallel.in_first_process(read_json)(workdir / RESULTS)


def _is_complete(workdir: Path, config: ConfigDict) -> bool:
    """A run whose last checkpoint is damaged isn't. One that was stripped of them all is."""
    if not parallel.in_first_process((workdir / RESULTS).exists)():
        return False
    folder = workdir / CHECKPOINTS
    has_checkpoints = parallel.in_first_process(saved_steps)(folder)
    return not has_checkpoints or sound_step(folder) == config.train.steps


@parallel.in_first_process
def check_is_ours(workdir: Path, config: ConfigDict, flag: str = "--workdir") -> None:
    """Refuses a folder that holds anything but a run of this config. Writes nothing."""
    if workdir.exists() and not workdir.is_dir():
        raise RcjaxError(f"The workdir {workdir} is a file. Give a folder.")
    if (workdir / CONFIG).exists():
        stored, given = _settings(read_config(workdir)), _settings(config)
        _check_same(workdir, "another config", stored, given, flag)
        return
    for name in (DATA, RESULTS, CHECKPOINTS, HOST, "metrics.jsonl"):
        if (workdir / name).exists():
            raise RcjaxError(f"{workdir} has a {name} that is not a run's. Use another {flag}.")


def _settings(config: ConfigDict) -> dict[str, Any]:
    """The config's keys, with "./photos/" and "photos" spelled alike."""
    settings = flatten(config)
    paths = {key: settings[key] for key in ("data.source", "host.model") if settings.get(key)}
    return settings | {key: str(Path(path)) for key, path in paths.items()}


def claim(workdir: Path, config: ConfigDict, data: dict[str, Any]) -> None:
    """Records a new run's config and the facts of its data, or checks those of a resumed run."""
    first, *others = parallel.gather(_settings(config) | data)
    for number, other in enumerate(others, 1):
        if keys := [key for key in first | other if first.get(key) != other.get(key)]:
            raise RcjaxError(
                f"Processes 0 and {number} differ in {', '.join(keys)}. Give each the same command "
                "and the same data."
            )
    _record(workdir, config, data)
    if not all(parallel.gather((workdir / CONFIG).exists())):
        raise RcjaxError(f"Not every process can see {workdir}. Use a shared disk, or gs://.")


@parallel.in_first_process
def _record(workdir: Path, config: ConfigDict, data: dict[str, Any]) -> None:
    if not (workdir / CONFIG).exists():
        write_json(workdir / CONFIG, config.to_dict())
    if (workdir / DATA).exists():
        _check_same(workdir, "other data", read_json(workdir / DATA), data, "--workdir")
    else:
        write_json(workdir / DATA, data)


def _check_same(
    workdir: Path, what: str, stored: dict[str, Any], given: dict[str, Any], flag: str
) -> None:
    differences = [
        f"  {key}: {_brief(stored.get(key), given.get(key))} there, "
        f"{_brief(given.get(key), stored.get(key))} now"
        for key in {**stored, **given}
        if stored.get(key) != given.get(key)
    ]
    if differences:
        advice = f"Go back to those values to resume it, or use another {flag}."
        raise RcjaxError("\n".join([f"{workdir} holds a run with {what}:", *differences, advice]))


def _brief(value: Any, other: Any) -> str:
    """Of a long list, such as the classes, only what the other lacks."""
    if isinstance(value, list) and isinstance(other, list):
        only = [item for item in value if item not in other]
        return f"{len(value)}" + (f" including {only[:3]}" if only else "")
    return repr(value)
