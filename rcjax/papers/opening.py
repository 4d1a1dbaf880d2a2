"""Finding a lens set's host, and making sure that it is the right one."""

import dataclasses
import hashlib
import json
import logging
import os
from pathlib import Path

from rcjax.core import parallel
from rcjax.core.errors import RcjaxError, suggestion
from rcjax.core.model_files import CONFIG, HOST, is_repair, is_run
from rcjax.core.outputs import json_kind, make_way
from rcjax.core.paths import PathLike, as_path, is_remote
from rcjax.core.storage import read_json, write_json
from rcjax.hosts.host import Host
from rcjax.hosts.importers.pretrained import is_hub_name, load_pretrained
from rcjax.hosts.predictor import Predictor
from rcjax.hosts.record import HostRecord
from rcjax.papers.rccnn import recipe as rccnn
from rcjax.training.workdir import claiming as workdir

logger = logging.getLogger(__name__)

Model = PathLike | Predictor


def open_host(model: Model) -> Host:
    """Opens a network without lenses: a workdir's, a pretrained one, or a predictor's."""
    if isinstance(model, Predictor):
        if model.host is None:
            raise RcjaxError("A host must have no lenses and its usual size. Give the original.")
        return model.host
    if not isinstance(model, str | os.PathLike):
        raise RcjaxError(
            f"A model is a name, a path or a Predictor, not a {type(model).__name__}. Wrap a Flax "
            "model with rcjax.from_flax."
        )
    name, path = os.fspath(model), as_path(model)
    host = _open(name, path)
    return dataclasses.replace(host, name=str(path.resolve()) if path.exists() else name)


def _open(name: str, path: Path) -> Host:
    if is_repair(path):
        raise RcjaxError(
            f"{name} is already repaired. Give its host, with all the changes at once."
        )
    if is_run(path):
        config = workdir.open_run(path)
        if config.experiment != "rccnn":
            raise RcjaxError(f"{name} holds lenses, so it can't be a host. Give their own host.")
        return rccnn.load(config, path)
    if is_remote(path):
        raise RcjaxError(f"{name} is not a workdir. Copy a pretrained model to a local folder.")
    if not path.exists():
        neighbours = [str(other) for other in path.parent.glob("*/") if _looks_like_a_run(other)]
        if neighbours or not is_hub_name(name):
            raise RcjaxError(
                f"{name} does not exist. Give a workdir, a hub name such as timm/resnet18.a1_in1k, "
                f"a model's folder or a .safetensors file.{suggestion(name, neighbours)}"
            )
    return load_pretrained(str(path))


def _looks_like_a_run(folder: Path) -> bool:
    """Only for a suggestion, so someone else's closed folder is no error."""
    return os.access(folder / CONFIG, os.R_OK) and is_run(folder)


@parallel.in_first_process
def record_host(folder: Path, host: Host) -> None:
    """Notes where a new run's host is, or checks that a resumed run's is unchanged."""
    if workdir.is_claimed(folder) and (folder / HOST).exists():
        check_unchanged(folder, _identity(host))
        return
    make_way(folder / HOST, json_kind(HostRecord))
    write_json(folder / HOST, describe_host(folder, host) | _identity(host))


def identity_of(model: str) -> dict[str, str] | None:
    """Digests of all that a model's scores depend on. A run without checkpoints has none."""
    if workdir.is_stripped(as_path(model)):
        logger.warning("%s has no checkpoints left, so it is taken to be unchanged.", model)
        return None
    return _identity(open_host(model))


def check_unchanged(folder: Path, identity: dict[str, str] | None) -> None:
    """Refuses a host that is not the one that the lens run in `folder` has been using."""
    record = read_json(folder / HOST, HostRecord)
    if identity and any(record.get(key, value) != value for key, value in identity.items()):
        raise RcjaxError(
            f"{folder} was trained on another host: the weights, classes or preprocessing have "
            "changed since. Use the original host, or train new lenses in another folder."
        )


def _identity(host: Host) -> dict[str, str]:
    """A host's own fingerprint leaves out what changes its scores but not its features."""
    fit = host.preprocessing
    setup = [host.classes, fit.size, fit.short_side, fit.interpolation, fit.round_margin]
    digest = hashlib.sha256(json.dumps(setup).encode()).hexdigest()
    return {"fingerprint": host.fingerprint(), "setup": digest}


def describe_host(folder: Path, host: Host) -> dict[str, str]:
    """What lenses stored in `folder` need to find their host again, and to recognise it."""
    path, inside = as_path(host.name or "."), f"{folder.resolve()}{os.sep}"
    if not path.is_absolute():
        place = {"hub": host.name} if host.name else {}
    elif str(path).startswith(inside):  # It moves with the workdir.
        place = {"path": str(path).removeprefix(inside)}
    elif is_remote(path) or is_remote(folder):
        place = {"absolute_path": str(path)}
    else:  # The two may be moved together, or the workdir alone.
        place = {"path": os.path.relpath(path, folder.resolve()), "absolute_path": str(path)}
    return {**place, "fingerprint": host.fingerprint()}


def find_host(folder: Path, record: dict[str, str], moved_to: Model | None) -> Host:
    """The host that the lenses in `folder` were trained on. Any other is refused."""
    paths = [folder / record["path"]] if "path" in record else []
    paths += [as_path(record["absolute_path"])] if "absolute_path" in record else []
    model = moved_to or record.get("hub") or next((str(p) for p in paths if p.exists()), None)
    if model is None:
        raise RcjaxError(
            f"The host of {folder} is no longer at {paths[-1]}. Say where it is with --host, or "
            "host= in Python."
            if paths
            else f"The host of {folder} is a Flax model of your own. Open it in Python, with "
            "rcjax.load(folder, host=rcjax.from_flax(...))."
        )
    host = open_host(model)
    wanted, found = record["fingerprint"], host.fingerprint()
    if found != wanted:
        raise RcjaxError(
            f"{folder} was trained on another host: its fingerprint is {wanted[:12]}, and that of "
            f"{host.name or 'the one given'} is {found[:12]}. Use the original host, or train new "
            "lenses for this one."
        )
    return host
