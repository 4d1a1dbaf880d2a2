"""What lenses store about their host."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Required, TypedDict

import msgspec

from rcjax.core.paths import as_path, is_remote
from rcjax.core.schemas import Digest
from rcjax.hosts.fingerprints import fingerprints_of, identity_of
from rcjax.hosts.host import Host

_Place = Annotated[str, msgspec.Meta(min_length=1)]


class HostRecord(TypedDict, total=False):
    """Where a host is, and how to recognise it.

    Attributes:
      fingerprint: `Identity.weights`, which is all that older records have.
      full_fingerprint: `Predictor.fingerprint`.
      setup: covers the classes and the resizing.
      path: from the lenses' folder.
    """

    fingerprint: Required[Digest]
    full_fingerprint: Digest
    setup: Digest
    hub: _Place
    path: _Place
    absolute_path: _Place


def describe_host(folder: Path, host: Host) -> dict[str, str]:
    """Makes the record by which lenses stored in `folder` find and recognise their host."""
    path, inside = as_path(host.name or "."), f"{folder.resolve()}{os.sep}"
    if not path.is_absolute():
        place = {"hub": host.name} if host.name else {}
    elif str(path).startswith(inside):  # It moves with the workdir.
        place = {"path": str(path).removeprefix(inside)}
    elif is_remote(path) or is_remote(folder):
        place = {"absolute_path": str(path)}
    else:  # The two may be moved together, or the workdir alone.
        place = {"path": os.path.relpath(path, folder.resolve()), "absolute_path": str(path)}
    return {**place, **digests_of(host)}


def digests_of(host: Host) -> dict[str, str]:
    identity = identity_of(host)
    full, *_ = identity.fingerprints(host.preprocessing, host.task)
    return {"fingerprint": identity.weights, "full_fingerprint": full}


def is_recorded(host: Host, record: Mapping[str, str]) -> bool:
    return record.get("full_fingerprint", record["fingerprint"]) in fingerprints_of(host)
