"""The folder of a repaired model: repair.json, and the file of arrays that it names."""

import itertools
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

import jax
import jax.numpy as jnp
import msgspec

from rcjax.core.formats import Format
from rcjax.core.model_files import REPAIR, REPAIR_ARRAYS
from rcjax.core.model_folders import ModelFolder
from rcjax.core.schemas import Count, edited_error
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


FOLDER = ModelFolder("repair", "lenses", Format(version=1, schema=_Record))


def save(folder: Path, repair: Repair) -> None:
    leaves = zip(jax.tree.leaves(ARRAY_KEYS), jax.tree.leaves(repair.parameters), strict=False)
    site = repair.site

    def record(arrays: str) -> dict[str, Any]:
        return {
            "host": describe_host(folder, site.host),
            "site": {
                "first": site.first.name,
                "second": site.second.name,
                "rectified": site.rectified,
            },
            "changes": repair.changes,
            "arrays": arrays,
            "report": repair.report,
        }

    FOLDER.save(folder, dict(leaves), record)


def restore(folder: Path, record: dict[str, Any], host: Host) -> Repair:
    arrays = FOLDER.read_arrays(folder / record["arrays"])
    site, changes = record["site"], record["changes"]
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
