"""A copy of a host, for a repair to keep, so that it outlives the original."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import is_run
from rcjax.core.paths import as_path
from rcjax.hosts.fingerprints import fingerprints_of
from rcjax.hosts.host import Host
from rcjax.hosts.importers import stored
from rcjax.papers.opening import open_host


@contextlib.contextmanager
def copy_of(host: Host) -> Iterator[Path | None]:
    """Yields a scratch folder that opens as the same host, or None if that is Python code."""
    source = as_path(host.name) if host.name else None
    with tempfile.TemporaryDirectory(prefix="rcjax-") as name:
        scratch = Path(name)
        if source and is_run(source):
            from rcjax.papers.rccnn.stored import copy_run  # Orbax is slow to import.

            copy_run(source, scratch)
        elif stored.can_store(host):
            stored.save_copy(scratch, host)
        else:
            yield None
            return
        if fingerprints_of(open_host(scratch))[0] not in fingerprints_of(host):
            raise RcjaxError(f"{host.name} has changed since it was opened. Open it again.")
        yield scratch
