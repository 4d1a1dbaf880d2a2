"""The folder of a repaired model: repair.json, a file of arrays, and a copy of the host."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec

from rcjax.core.errors import RcjaxError
from rcjax.core.formats import Format
from rcjax.core.model_files import REPAIR, REPAIR_ARRAYS
from rcjax.core.model_folders import ModelFolder
from rcjax.core.schemas import Count, edited_error
from rcjax.hosts.host import Host
from rcjax.hosts.record import HostRecord, describe_host, digests_of
from rcjax.repairing import parts
from rcjax.repairing.older.migration import open_older
from rcjax.repairing.repair import Repair
from rcjax.repairing.restoring import lenses, veil  # noqa: F401  They make their lenses storable.


class _Row(TypedDict):
    before: float
    after: float
    found: NotRequired[float]
    kept: NotRequired[bool]


class _Report(TypedDict):
    photos: Count
    held_out: Count
    skipped_images: list[str]
    changes: dict[str, _Row]


class _Record(TypedDict):
    """`layout` is that of `parts.split`, for the orienter, the restorer and the sums."""

    host: HostRecord
    arrays: Annotated[str, msgspec.Meta(pattern=f"^{REPAIR_ARRAYS}$")]
    report: _Report
    layout: Any
    checksum: str | None


# Versions 5 to 8 each only add a kind of part or a field, which an earlier reader doesn't know.
_WITHOUT_LAYOUT = {3: lambda record: record | {"layout": None, "checksum": None}}
FOLDER = ModelFolder("repair", "lenses", Format(8, _Record, upgrades=_WITHOUT_LAYOUT))


def save(
    folder: Path, repair: Repair, report: dict[str, Any], host_copy: Path | None = None
) -> None:
    """`host_copy` is a folder that opens as the host, for the repair to hold."""
    host = repair.host
    layout, arrays = parts.split((repair.orienter, repair.restorer, repair.sums))

    def record(file: str, held: str | None) -> dict[str, Any]:
        return {
            "host": {"path": held, **digests_of(host)} if held else describe_host(folder, host),
            "arrays": file,
            "report": report,
            "layout": layout,
            "checksum": _checksum(file, layout),
        }

    FOLDER.save(folder, arrays, record, host_copy)


def restore(folder: Path, record: dict[str, Any], host: Host) -> Repair:
    arrays = FOLDER.read_arrays(folder / record["arrays"])
    if record["layout"] is None:
        repair = open_older(folder / REPAIR, record, arrays, host)
    elif record["checksum"] == _checksum(record["arrays"], record["layout"]):
        repair = Repair(host, *parts.join(record["layout"], arrays))
    else:
        raise edited_error(folder / REPAIR, "its layout is not that of its arrays")
    if missing := repair.taps - {tap.name for tap in host.taps}:
        raise RcjaxError(
            f"The repair reads the host's layer {min(missing)}, which this one doesn't show. Give "
            "rcjax.from_flax the same `layers` as when it was repaired."
        )
    return repair


def _checksum(file: str, layout: Any) -> str:
    """An edited layout would give wrong answers and no error."""
    return hashlib.sha256(json.dumps([file, layout], sort_keys=True).encode()).hexdigest()[:12]
