"""The folder of a repaired model: repair.json, and the file of arrays that it names."""

import hashlib
import typing
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from rcjax.errors import RcjaxError
from rcjax.hosts.host import Host
from rcjax.paths import is_readable
from rcjax.repairing.repair import Parameters, Repair
from rcjax.repairing.views import Site
from rcjax.storage import FORMAT_VERSION, check_writable, read_json, replacing, write_json

RECORD = "repair.json"
_ARRAYS = "lenses-*.safetensors"


def is_repair(folder: Path) -> bool:
    return is_readable(folder / RECORD)


def check_destination(folder: Path) -> None:
    """Refuses at once what `save` would refuse only after the fit."""
    check_writable(folder)
    if is_repair(folder):
        read_json(folder / RECORD)  # It must be ours, and not from a later release.
    elif others := sorted(set(folder.glob("[!.]*")) - set(folder.glob(_ARRAYS))):
        raise RcjaxError(
            f"{folder} holds other files, such as {others[0].name}. Give a new or empty folder, or "
            "that of an earlier repair to replace."
        )


def save(folder: Path, repair: Repair, host_record: dict[str, str]) -> None:
    """The arrays get a new name, so the one step that replaces the record replaces the model."""
    leaves = jax.tree.leaves_with_path(repair.parameters)
    arrays = {_name(path): np.array(array, order="C") for path, array in leaves}
    content = safetensors.numpy.save(arrays, {"format_version": str(FORMAT_VERSION)})
    file = folder / _file_name(content)
    with replacing(file) as scratch:
        scratch.write_bytes(content)
    site = repair.site
    record = {
        "host": host_record,
        "site": {"first": site.first, "second": site.second, "rectified": site.rectified},
        "changes": repair.changes,
        "arrays": file.name,
        "report": repair.report,
    }
    write_json(folder / RECORD, record)
    for earlier in set(folder.glob(_ARRAYS)) - {file}:
        earlier.unlink()


def restore(folder: Path, record: dict[str, Any], host: Host) -> Repair:
    file = folder / record["arrays"]
    content = file.read_bytes() if file.is_file() else b""
    if _file_name(content) != file.name:
        raise RcjaxError(f"{file} is missing or damaged. Copy it again, or repeat the repair.")
    arrays, site = safetensors.numpy.load(content), record["site"]
    return Repair(
        Site(host, site["first"], site["second"], tuple(site["rectified"])),
        tuple(record["changes"]),
        _assemble(Parameters, arrays) if arrays else None,
        record["report"],
    )


def _file_name(content: bytes) -> str:
    return _ARRAYS.replace("*", hashlib.sha256(content).hexdigest()[:12])


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _assemble(kind: Any, arrays: dict[str, np.ndarray], path: tuple[str, ...] = ()) -> Any:
    """Fills nested named tuples from the arrays stored under their fields' names."""
    if not hasattr(kind, "_fields"):
        return jnp.asarray(arrays["/".join(path)])
    fields = typing.get_type_hints(kind)
    return kind(**{name: _assemble(fields[name], arrays, (*path, name)) for name in kind._fields})
