"""A lens run's host.json, which keeps the run from going on with another host."""

import logging
from pathlib import Path

from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.core.formats import Format
from rcjax.core.model_files import HOST
from rcjax.core.outputs import write_record
from rcjax.core.paths import as_path
from rcjax.hosts.fingerprints import digest_of
from rcjax.hosts.host import Host
from rcjax.hosts.record import HostRecord, describe_host, digests_of
from rcjax.papers.opening import open_host
from rcjax.training.workdir.claiming import is_claimed, is_stripped

logger = logging.getLogger(__name__)

HOST_FORMAT = Format(version=1, schema=HostRecord)


@parallel.in_first_process
def record_host(folder: Path, host: Host) -> None:
    """Notes where a new run's host is, or checks that a resumed run's is unchanged."""
    if is_claimed(folder) and (folder / HOST).exists():
        check_unchanged(folder, _digests(host))
        return
    write_record(folder / HOST, describe_host(folder, host) | _digests(host), HOST_FORMAT)


def model_digests(model: str) -> dict[str, str] | None:
    """Digests of all that a model's scores depend on. A run without checkpoints has none."""
    if is_stripped(as_path(model)):
        logger.warning("%s has no checkpoints left, so it is taken to be unchanged.", model)
        return None
    return _digests(open_host(model))


def check_unchanged(folder: Path, digests: dict[str, str] | None) -> None:
    """Refuses a host that is not the one that the lens run in `folder` has been using."""
    record = HOST_FORMAT.read(folder / HOST)
    if digests and any(record.get(key, value) != value for key, value in digests.items()):
        raise RcjaxError(
            f"{folder} was trained on another host: the weights, classes or preprocessing have "
            "changed since. Use the original host, or train new lenses in another folder."
        )


def _digests(host: Host) -> dict[str, str]:
    """The host's fingerprints, and a digest that also covers the names of its classes."""
    steps = host.preprocessing
    resizing = steps.size, steps.short_side, steps.interpolation, steps.round_margin
    setup = digest_of(host.classes, *resizing, *["squash"] * steps.squash)
    return digests_of(host) | {"setup": setup}
