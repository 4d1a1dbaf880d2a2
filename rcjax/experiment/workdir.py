"""The folder of one run: whose it is, and what it records."""

from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rcjax.errors import RcjaxError
from rcjax.experiment.config import flatten, split_name, with_defaults
from rcjax.storage import read_json, write_json

CONFIG = "config.json"
DATA = "data.json"
RESULTS = "results.json"
CHECKPOINTS = "checkpoints"


def default_workdir(config_name: str, seed: int) -> Path:
    """Such as runs/rccnn-mnist-R-seed0, whatever the order in which the variants were typed."""
    file, variants = split_name(config_name)
    ordered = sorted(set(variants), key=str.casefold)
    return Path("runs", "-".join([Path(file).stem, *ordered, f"seed{seed}"]))


def read_config(workdir: Path) -> ConfigDict:
    return with_defaults(read_json(workdir / CONFIG))


def check_is_ours(workdir: Path, config: ConfigDict) -> None:
    """Refuses a folder that holds anything but a run of this config. Writes nothing."""
    if workdir.exists() and not workdir.is_dir():
        raise RcjaxError(f"The workdir {workdir} is a file. Give a folder.")
    if (workdir / CONFIG).exists():
        _check_same(workdir, "another config", flatten(read_config(workdir)), flatten(config))
        return
    for name in (DATA, RESULTS, CHECKPOINTS, "metrics.jsonl"):
        if (workdir / name).exists():
            raise RcjaxError(f"{workdir} has a {name} that is not a run's. Use another --workdir.")


def claim(workdir: Path, config: ConfigDict, data: dict[str, Any]) -> None:
    """Records a new run's config and the facts of its data, or checks those of a resumed run."""
    if not (workdir / CONFIG).exists():
        write_json(workdir / CONFIG, config.to_dict())
    if (workdir / DATA).exists():
        _check_same(workdir, "other data", read_json(workdir / DATA), data)
    else:
        write_json(workdir / DATA, data)


def _check_same(workdir: Path, what: str, stored: dict[str, Any], given: dict[str, Any]) -> None:
    differences = [
        f"  {key}: {_brief(stored.get(key), given.get(key))} there, "
        f"{_brief(given.get(key), stored.get(key))} now"
        for key in {**stored, **given}
        if stored.get(key) != given.get(key)
    ]
    if differences:
        advice = "Go back to those values to resume it, or use another --workdir."
        raise RcjaxError("\n".join([f"{workdir} holds a run with {what}:", *differences, advice]))


def _brief(value: Any, other: Any) -> str:
    """Of a long list, such as the classes, only what the other lacks."""
    if isinstance(value, list) and isinstance(other, list):
        only = [item for item in value if item not in other]
        return f"{len(value)}" + (f" including {only[:3]}" if only else "")
    return repr(value)
