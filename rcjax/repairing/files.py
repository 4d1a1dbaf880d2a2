"""The folder of a repaired model: repair.json, and the file of arrays that it names."""

import hashlib
import itertools
import re
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import safetensors.numpy

from rcjax.core import outputs
from rcjax.core.errors import RcjaxError
from rcjax.core.formats import Format
from rcjax.core.model_files import REPAIR, REPAIR_ARRAYS
from rcjax.core.reaching import patiently
from rcjax.core.schemas import Count, edited_error
from rcjax.core.storage import check_writable
from rcjax.hosts.host import Host
from rcjax.hosts.record import HostRecord, describe_host
from rcjax.repairing.keys import ARRAY_KEYS
from rcjax.repairing.readings import Site
from rcjax.repairing.repair import Repair


class _Site(TypedDict):
    first: str
    second: str
    rectified: list[str]


class _Row(TypedDict):
    before: float
    after: float
    found: NotRequired[float]
    kept: NotRequired[bool]


class _Report(TypedDict):
    photos: Count
    held_out: Count
    skipped_images: list[str]
    layer: str
    changes: dict[str, _Row]


class _Record(TypedDict):
    host: HostRecord
    site: _Site
    changes: list[str]
    arrays: Annotated[str, msgspec.Meta(pattern=f"^{REPAIR_ARRAYS}$")]
    report: _Report


_FORMAT = Format(version=1, schema=_Record)  # Of the record and the arrays together.


def read_record(folder: Path) -> dict[str, Any]:
    return _FORMAT.read(folder / REPAIR)


def check_destination(folder: Path) -> None:
    """Refuses, before the fit, a folder that is not fit to become a model."""
    outputs.check_outside_models(folder)
    check_writable(folder)
    if (folder / REPAIR).is_dir():
        raise RcjaxError(f"{folder / REPAIR} is a folder. Give another folder to write in.")
    others = sorted(set(folder.glob("[!.]*")) - set(folder.glob("lenses-*.safetensors")))
    if others and not (folder / REPAIR).exists():
        raise RcjaxError(
            f"{folder} holds other files, such as {others[0].name}. Give a new or empty folder, or "
            "that of an earlier repair to replace."
        )


def save(folder: Path, repair: Repair) -> None:
    """The arrays get a new name, so the one step that replaces the record replaces the model."""
    leaves = zip(jax.tree.leaves(ARRAY_KEYS), jax.tree.leaves(repair.parameters), strict=False)
    arrays = {key: np.array(array, order="C") for key, array in leaves}
    content = safetensors.numpy.save(arrays, {"format_version": str(_FORMAT.version)})
    file = folder / _file_name(content)
    with outputs.writing(file, _arrays_kind(file.name)) as stream:
        stream.write(content)
    site = repair.site
    record = {
        "host": describe_host(folder, site.host),
        "site": {"first": site.first.name, "second": site.second.name, "rectified": site.rectified},
        "changes": repair.changes,
        "arrays": file.name,
        "report": repair.report,
    }
    outputs.write_record(folder / REPAIR, record, _FORMAT)
    # A record that the user has kept, or that has just been backed up, still needs its arrays.
    kept = b"".join(x.read_bytes() for x in folder.glob("*.json*") if x.is_file())
    for earlier in folder.glob("lenses-*.safetensors"):
        is_ours = outputs.is_of_kind(earlier, _arrays_kind(earlier.name))
        if is_ours and earlier.name.encode() not in kept:
            earlier.unlink()


def restore(folder: Path, record: dict[str, Any], host: Host) -> Repair:
    file = folder / record["arrays"]
    content = patiently(file.read_bytes, file) if file.is_file() else b""
    if _file_name(content) != file.name:
        raise RcjaxError(f"{file} is missing or damaged. Copy it again, or repeat the repair.")
    arrays, site, changes = safetensors.numpy.load(content), record["site"], record["changes"]
    parameters = jax.tree.map(lambda key: jnp.asarray(arrays[key]), ARRAY_KEYS) if arrays else None
    if len(changes) != 1 + (len(parameters.lenses.pose) if parameters else 0):
        raise edited_error(folder / REPAIR, "its changes are not those of its lenses")
    taps = {tap.name: tap for tap in host.taps}
    if (site["first"], site["second"]) not in itertools.combinations(taps, 2):
        raise edited_error(folder / REPAIR, "its site is not two of the host's layers, in order")
    if not set(site["rectified"]) <= set(taps):
        raise edited_error(folder / REPAIR, "its site's rectified layers are not the host's")
    return Repair(
        Site(host, taps[site["first"]], taps[site["second"]], tuple(site["rectified"])),
        tuple(changes),
        parameters,
        record["report"],
    )


def _file_name(content: bytes) -> str:
    return f"lenses-{hashlib.sha256(content).hexdigest()[:12]}.safetensors"


def _arrays_kind(name: str) -> outputs.Kind:
    """Only rcjax names a file after its content like this."""
    return lambda file: bool(re.fullmatch(REPAIR_ARRAYS, name)) and _file_name(file.read()) == name
