"""Ties a workdir to one config and one set of data, so that no other run resumes in it."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rcjax.core import parallel
from rcjax.core.environment import EXACT_PIXELS
from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import (
    CHECKPOINTS,
    CONFIG,
    DATA,
    HOST,
    REPAIR,
    RESULTS,
    RUN_PARTS,
    is_run,
)
from rcjax.core.outputs import check_outside_models, write_record
from rcjax.core.paths import is_remote
from rcjax.training.checkpoints import intact_step, saved_steps
from rcjax.training.config.sections import data_facts, open_data
from rcjax.training.config.settings import flatten, split_name
from rcjax.training.config.user_code import code_facts
from rcjax.training.workdir.locking import locked
from rcjax.training.workdir.records import (
    CONFIG_FORMAT,
    DATA_FORMAT,
    RESULTS_FORMAT,
    read_config,
    read_results,
)

logger = logging.getLogger(__name__)

_PATH_KEYS = ("data.source", "host.model", "model.pretrained")


def default_workdir(config_name: str, seed: int) -> Path:
    """A path such as runs/rccnn-mnist-R-seed0, whatever the order of the variants."""
    file, variants = split_name(config_name)
    ordered = sorted(set(variants), key=str.casefold)
    return Path("runs", "-".join([Path(file).stem, *ordered, f"seed{seed}"]))


def open_run(workdir: Path) -> ConfigDict:
    """The config of a run that has got far enough to have a model."""
    config, steps = read_config(workdir), saved_steps(workdir / CHECKPOINTS)
    if not steps:
        raise RcjaxError(f"The run in {workdir} has no checkpoint yet. Let it train further.")
    if steps[-1] < config.train.steps:
        logger.warning("The run in %s is at step %d of %d.", workdir, steps[-1], config.train.steps)
    return config


def complete(
    workdir: Path,
    config: ConfigDict,
    run: Callable[[ConfigDict, Path], dict[str, Any]],
    check_host: Callable[[ConfigDict, Path], None] = lambda *_: None,
) -> dict[str, Any]:
    """Returns a workdir's results, after calling `run` to get them if it has none yet.

    Stored results are given only for the same data, and only if `check_host` passes.
    """
    parallel.in_first_process(check_is_ours)(workdir, config)
    if _is_complete(workdir, config):
        claim(workdir, config, data_facts(*open_data(config)))
        parallel.in_first_process(check_host)(config, workdir)
        logger.info("The run in %s is already complete.", workdir)
    else:
        parallel.check_batch_size(config.train.batch_size, "train.batch_size")
        with locked(workdir):
            parallel.in_first_process(RESULTS_FORMAT.write)(workdir / RESULTS, run(config, workdir))
    return parallel.in_first_process(read_results)(workdir)


def is_claimed(workdir: Path) -> bool:
    """Whether the workdir has a checkpoint or results. Until then, any config may take it over."""
    return (workdir / RESULTS).exists() or bool(saved_steps(workdir / CHECKPOINTS))


def is_stripped(workdir: Path) -> bool:
    """Whether the workdir is a finished run whose checkpoints were deleted to save room."""
    finished = is_run(workdir) and (workdir / RESULTS).exists()
    return finished and not saved_steps(workdir / CHECKPOINTS)


def _is_complete(workdir: Path, config: ConfigDict) -> bool:
    """Whether the run has results, and either an intact last checkpoint or none at all."""
    if not parallel.in_first_process((workdir / RESULTS).exists)():
        return False
    parallel.in_first_process(read_results)(workdir)  # Refuses a foreign file.
    stripped = parallel.in_first_process(is_stripped)(workdir)
    return stripped or intact_step(workdir / CHECKPOINTS) == config.train.steps


def check_is_ours(workdir: Path, config: ConfigDict, flag: str = "--workdir") -> None:
    """Refuses a folder that holds anything but a run of this config. Writes nothing."""
    if (workdir.exists() or workdir.is_symlink()) and not workdir.is_dir():
        raise RcjaxError(f"The workdir {workdir} is a file or a broken link. Give a folder.")
    if is_remote(workdir) and set("[\\") & set(str(workdir)):
        raise RcjaxError(f"Orbax can't save in a bucket under [ or \\. Use another {flag}.")
    check_outside_models(workdir)
    if not is_run(workdir):
        for name in (name for name in (*RUN_PARTS, REPAIR) if (workdir / name).exists()):
            raise RcjaxError(f"{workdir} has a {name} that is not a run's. Use another {flag}.")
        return
    CONFIG_FORMAT.read(workdir / CONFIG)
    if not is_claimed(workdir):  # Its config may be the very mistake that is being corrected.
        return
    stored, given = _settings(read_config(workdir)), _settings(config)
    # Data and hosts are compared by their fingerprints, so they may have moved.
    if (workdir / DATA).exists() and _is_fingerprinted(DATA_FORMAT.read(workdir / DATA)):
        stored["data.source"] = given["data.source"]
    if (workdir / HOST).exists() and stored.get("host.model") and given.get("host.model"):
        stored["host.model"] = given["host.model"]
    _check_same(workdir, "another config", stored, given, flag)


def check_data(workdir: Path, data: dict[str, Any], flag: str = "--workdir") -> None:
    """Refuses data that is not what a run was trained and scored on."""
    stored = DATA_FORMAT.read(workdir / DATA)
    keys = [key for key in data if key in stored and key not in ("fingerprint", "exact_pixels")]
    facts = [{key: each[key] for key in keys} for each in (stored, data)]
    _check_same(workdir, "other data", facts[0], facts[1], flag)
    if not _is_fingerprinted(stored):
        logger.warning(
            "%s has no fingerprint of all its data, so only the classes and the counts were "
            "compared. If you have edited any image since, use another %s.",
            *(workdir, flag),
        )
    elif stored["exact_pixels"] != data["exact_pixels"]:
        raise RcjaxError(
            f"The run in {workdir} was started {'with' if stored['exact_pixels'] else 'without'} "
            f"--exact (${EXACT_PIXELS}). Make the same choice, or use another {flag}."
        )
    elif stored["fingerprint"] != data["fingerprint"]:
        raise RcjaxError(
            f"{workdir} holds a run with other data: the images or their labels have changed since "
            f"it started. Restore them, or use another {flag}."
        )


def _is_fingerprinted(data: dict[str, Any]) -> bool:
    """Whether a data.json has a usable fingerprint. One without `exact_pixels` is of a sample."""
    return "fingerprint" in data and "exact_pixels" in data


def _settings(config: ConfigDict) -> dict[str, Any]:
    """The config's keys, with "./photos/" and "photos" spelled alike."""
    settings = flatten(config)
    paths = {key: settings[key] for key in _PATH_KEYS if settings.get(key)}
    return settings | {key: str(Path(path)) for key, path in paths.items()}


def claim(workdir: Path, config: ConfigDict, data: dict[str, Any]) -> None:
    """Records a new run's config and the facts of its data, or checks those of a resumed run."""
    data = data | code_facts(config)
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
    check_is_ours(workdir, config)  # Another run may have claimed it before this one got the lock.
    if not is_claimed(workdir):
        CONFIG_FORMAT.write(workdir / CONFIG, config.to_dict())
    else:
        check_data(workdir, data)
    if not (workdir / RESULTS).exists():  # A run without a fingerprint gets one as it resumes.
        write_record(workdir / DATA, data, DATA_FORMAT)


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
    """A value for an error message. A list is cut to its length and to what `other` lacks."""
    if isinstance(value, list) and isinstance(other, list):
        only = sorted(set(value) - set(other))
        return f"{len(value)}" + (f" including {only[:3]}" if only else "")
    return repr(value)
