"""Files that appear whole or not at all."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import is_remote, upload


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path to write, which becomes `path` only if the block succeeds.

    It replaces whatever is there, so a path that the user chose must go through `outputs`.
    """
    if is_remote(path):  # An object appears only once its upload is complete.
        with tempfile.TemporaryDirectory() as folder:
            yield (scratch := Path(folder, "upload"))
            upload(scratch, path)
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    earlier = path.stat() if path.exists() else None
    scratch = path.with_name(f".rcjax-{uuid.uuid4().hex}.partial")
    scratch.touch(0o600 if earlier else 0o666)
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if earlier:
            _copy_permissions(earlier, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _copy_permissions(earlier: os.stat_result, to: Path) -> None:
    """As far as the user and the file system allow."""
    for owner in (-1, earlier.st_uid) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(to, owner, earlier.st_gid)
    with contextlib.suppress(OSError):
        to.chmod(earlier.st_mode & 0o777 | 0o400)


def check_writable(folder: Path) -> None:
    """For before a long job, which would otherwise find out at its end."""
    if is_remote(folder):
        (probe := folder / f".rcjax-{uuid.uuid4().hex}").write_bytes(b"")
        probe.unlink()
        return
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise RcjaxError(
            f"Can't write in {existing}, which is a file, a dead link or read-only. Give a folder."
        )
