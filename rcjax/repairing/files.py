"""The folder of a repaired model: repair.json, a file of arrays, and a copy of the host."""

import itertools
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec

from rcjax.core.formats import Format
from rcjax.core.model_files import REPAIR, REPAIR_ARRAYS
from rcjax.core.model_folders import ModelFolder
from rcjax.core.schemas import Count, edited_error
from rcjax.hosts.host import Host
from rcjax.hosts.record import HostRecord, describe_host, digests_of
from rcjax.repairing import keys
from rcjax.repairing.lenses.lensing import Lensing
from rcjax.repairing.lenses.readings import Site
from rcjax.repairing.repair import Repair
from rcjax.repairing.stacks import storing as stacks
from rcjax.repairing.turning import storing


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
    layer: str | None
    changes: dict[str, _Row]


class _Record(TypedDict):
    host: HostRecord
    site: _Site | None
    averages: Literal[0, 4, 8]
    changes: list[str]
    restored: list[str]
    sums: list[tuple[str, str]]
    arrays: Annotated[str, msgspec.Meta(pattern=f"^{REPAIR_ARRAYS}$")]
    report: _Report


_UPGRADES = {
    1: lambda record: record | {"averages": 0},  # It had only the lenses that are tried.
    2: lambda record: record | {"restored": [], "sums": []},  # It had no stacks.
}
_FORMAT = Format(version=3, schema=_Record, upgrades=_UPGRADES)
FOLDER = ModelFolder("repair", "lenses", _FORMAT)


def save(folder: Path, repair: Repair, host_copy: Path | None = None) -> None:
    """`host_copy` is a folder that opens as the host, for the repair to hold."""
    arrays, site = storing.as_arrays(repair.turning) if repair.turning else {}, None
    if repair.restoring:
        arrays |= stacks.as_arrays(repair.restoring)
    if repair.lensing:
        arrays |= keys.named(keys.LENSING, repair.lensing)
        where = repair.lensing.site
        site = {
            "first": where.first.name,
            "second": where.second.name,
            "rectified": where.rectified,
        }

    def record(file: str, held: str | None) -> dict[str, Any]:
        host = repair.host
        return {
            "host": {"path": held, **digests_of(host)} if held else describe_host(folder, host),
            "site": site,
            "averages": repair.averages,
            "changes": repair.changes,
            "restored": repair.restored,
            "sums": repair.sums,
            "arrays": file,
            "report": repair.report,
        }

    FOLDER.save(folder, arrays, record, host_copy)


def restore(folder: Path, record: dict[str, Any], host: Host) -> Repair:
    arrays = FOLDER.read_arrays(folder / record["arrays"])
    turning = storing.from_arrays(arrays, host) if keys.PLAN in arrays else None
    restoring = stacks.from_arrays(arrays, host) if keys.STACKS in arrays else None
    repair = Repair(host, turning, record["averages"], restoring=restoring, report=record["report"])
    parts, changes = keys.read(keys.LENSING, arrays), tuple(record["changes"])
    tried = 0 if (poses := parts["lenses"].pose) is None else len(poses)
    repair = repair._replace(
        lensed=changes[len(repair.changes) :][:tried],
        restored=tuple(record["restored"]),
        sums=tuple(map(tuple, record["sums"])),
    )
    counts = tried, len(restoring.stacks) if restoring else 0
    if repair.changes != changes or counts != (len(repair.lensed), len(repair.restored)):
        raise edited_error(folder / REPAIR, "its changes are not those of its lenses")
    if not tried:
        return repair
    return repair._replace(lensing=Lensing(_site(folder, record["site"], host), **parts))


def _site(folder: Path, site: Any, host: Host) -> Site:
    taps = {tap.name: tap for tap in host.taps}
    if not site or (site["first"], site["second"]) not in itertools.combinations(taps, 2):
        raise edited_error(folder / REPAIR, "its site is not two of the host's layers, in order")
    if not set(site["rectified"]) <= set(taps):
        raise edited_error(folder / REPAIR, "its site's rectified layers are not the host's")
    return Site(host, taps[site["first"]], taps[site["second"]], tuple(site["rectified"]))
