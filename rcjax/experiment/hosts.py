"""Finding a lens set's host, and making sure that it is the right one."""

import os
from pathlib import Path

from rcjax.errors import RcjaxError, suggestion
from rcjax.experiment import rccnn, workdir
from rcjax.hosts.host import Host
from rcjax.hosts.pretrained import is_hub_name, load_pretrained
from rcjax.storage import read_json, write_json


def open_host(name: str) -> Host:
    """Opens a network without lenses: a workdir's, or a pretrained one."""
    path = Path(name).expanduser()
    if workdir.is_run(path):
        config = workdir.open_run(path)
        if config.experiment != "rccnn":
            raise RcjaxError(f"{name} holds lenses, so it can't be a host. Give their own host.")
        return rccnn.load(config, path)
    if not path.exists():
        neighbours = [str(other) for other in path.parent.glob("*/") if workdir.is_run(other)]
        if neighbours or not is_hub_name(name):
            raise RcjaxError(
                f"{name} does not exist. Give a workdir, a hub name such as timm/resnet18.a1_in1k, "
                f"a model's folder or a .safetensors file.{suggestion(name, neighbours)}"
            )
    return load_pretrained(str(path))


def record_host(folder: Path, name: str, host: Host) -> None:
    """Notes where a new run's host is, or checks that a resumed run's is unchanged."""
    if (folder / workdir.HOST).exists():
        _check(folder, name, host)
        return
    path = Path(name).expanduser().resolve()
    if not path.exists():
        place = {"hub": name}
    elif path.is_relative_to(folder.resolve()):  # It moves with the workdir.
        place = {"path": str(path.relative_to(folder.resolve()))}
    else:  # The two may be moved together, or the workdir alone.
        place = {"path": os.path.relpath(path, folder.resolve()), "absolute_path": str(path)}
    write_json(folder / workdir.HOST, {**place, "fingerprint": host.fingerprint()})


def recorded_host(folder: Path, moved_to: str | None) -> Host:
    """The host that a workdir's lenses were trained on. Any other is refused."""
    record = read_json(folder / workdir.HOST)
    paths = [folder / record[key] for key in ("path", "absolute_path") if key in record]
    name = moved_to or record.get("hub") or next((str(p) for p in paths if p.exists()), None)
    if name is None:
        raise RcjaxError(
            f"The host of {folder} is no longer at {paths[-1]}. Say where it is with --host, or "
            "host= in Python."
        )
    host = open_host(name)
    _check(folder, name, host)
    return host


def _check(folder: Path, name: str, host: Host) -> None:
    wanted, found = read_json(folder / workdir.HOST)["fingerprint"], host.fingerprint()
    if found != wanted:
        raise RcjaxError(
            f"{folder} was trained on another host: its fingerprint is {wanted[:12]}, and that of "
            f"{name} is {found[:12]}. Use the original host, or train new lenses for this one."
        )
