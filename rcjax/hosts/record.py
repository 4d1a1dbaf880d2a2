"""What lenses store about their host."""

import os
from pathlib import Path
from typing import Annotated, Required, TypedDict

import msgspec

from rcjax.core.paths import as_path, is_remote
from rcjax.core.schemas import Digest
from rcjax.hosts.host import Host, fingerprint_of

_Place = Annotated[str, msgspec.Meta(min_length=1)]


class HostRecord(TypedDict, total=False):
    """`path` starts from the lenses' folder. `setup` covers the classes and the resizing."""

    fingerprint: Required[Digest]
    setup: Digest
    hub: _Place
    path: _Place
    absolute_path: _Place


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
    return {**place, "fingerprint": fingerprint_of(host)}
