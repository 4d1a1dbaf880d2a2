"""Opens a host by its name, whether RC-CNN's recipe trained it or it is imported."""

import os
from pathlib import Path

from rcjax.core.errors import RcjaxError, suggestion
from rcjax.core.model_files import CONFIG, is_import, is_repair, is_run
from rcjax.core.paths import as_path, is_remote
from rcjax.hosts.host import Host
from rcjax.hosts.importers import stored
from rcjax.hosts.importers.hub import hub_name, missing_error, without_url
from rcjax.hosts.importers.on_demand import import_host
from rcjax.hosts.importers.options import ImportOptions
from rcjax.hosts.importers.settings import REQUIRED
from rcjax.hosts.predictor import Model, Predictor
from rcjax.hosts.record import is_recorded


def name_of(model: object) -> str:
    if not isinstance(model, str | os.PathLike):
        raise RcjaxError(
            f"A model is given by its name or path, not as a {type(model).__name__}. Wrap a Flax "
            "model with rcjax.from_flax, and any other with rcjax.from_function."
        )
    return without_url(os.fspath(model))


def open_host(model: Model, *, may_guess: bool = False) -> Host:
    """Opens a network without lenses: a workdir's, a pretrained one, or a predictor's.

    It `may_guess` the preprocessing of a host whose stored fingerprint will confirm the guess.
    """
    if isinstance(model, Predictor):
        if model.host is None or model.has_lenses or model.resized_to:
            raise RcjaxError("A host must have no lenses and its usual size. Give the original.")
        return model.host
    name, options = name_of(model), ImportOptions(may_guess=REQUIRED if may_guess else frozenset())
    if hub_name(name):
        return import_host(name, options)
    host = _open(name, path := as_path(name), options)
    host.name = str(path.resolve())
    return host


def _open(name: str, path: Path, options: ImportOptions) -> Host:
    if is_repair(path):
        raise RcjaxError(
            f"{name} is already repaired. Give its host, with all the changes at once."
        )
    if is_import(path):
        return stored.restore(path).host
    if is_run(path):
        return _open_run(name, path)
    if is_remote(path):
        raise RcjaxError(f"{name} is not a workdir. Copy a pretrained model to a local folder.")
    if not path.exists():
        neighbours = [str(other) for other in path.parent.glob("*/") if _looks_like_a_run(other)]
        raise missing_error(name, suggestion(name, neighbours))
    return import_host(str(path), options)


def _open_run(name: str, folder: Path) -> Host:
    # Orbax is slow to import, and only a workdir needs it.
    from rcjax.papers.rccnn import stored as runs
    from rcjax.training.workdir.claiming import open_run

    config = open_run(folder)
    if config.experiment != "rccnn":
        raise RcjaxError(f"{name} holds lenses, so it can't be a host. Give their own host.")
    return runs.load(config, folder)


def _looks_like_a_run(folder: Path) -> bool:
    """Whether to suggest the folder as a run. One that can't be read is no error."""
    return os.access(folder / CONFIG, os.R_OK) and is_run(folder)


def find_host(folder: Path, record: dict[str, str], moved_to: Model | None) -> Host:
    """Opens the host that a repair or lenses in `folder` were fitted to. Any other is refused."""
    paths = [folder / record["path"]] if "path" in record else []
    paths += [as_path(record["absolute_path"])] if "absolute_path" in record else []
    hub = record.get("hub") and f"hf:{record['hub'].removeprefix('hf:')}"
    model = moved_to or hub or next((str(p) for p in paths if p.exists()), None)
    if model is None:
        raise RcjaxError(
            f"The host of {folder} is no longer at {paths[-1]}. Say where it is with --host, or "
            "host= in Python."
            if paths
            else f"The host of {folder} is a model of your own. Open it in Python, with "
            "rcjax.load(folder, host=rcjax.from_flax(...)), or from_function."
        )
    host = open_host(model, may_guess="full_fingerprint" not in record)
    if not is_recorded(host, record):
        raise RcjaxError(
            f"{folder} was trained on another host: {host.name or 'the one given'} has other "
            "weights, layers or preprocessing. Use the original host, or train new lenses for "
            "this one."
        )
    return host
