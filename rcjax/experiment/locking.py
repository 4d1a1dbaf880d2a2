"""Keeps two runs out of one workdir."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from rcjax.errors import RcjaxError


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system holds the lock, so it ends with the process. A new folder left empty goes too."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise RcjaxError(
            f"Another run is using {folder}. Wait for it, stop it, or use another workdir."
        ) from error
    try:
        yield
    finally:
        lock.release()
        if [entry.name for entry in folder.glob("*")] in ([], [".lock"]):
            (folder / ".lock").unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # Another run may have a parent by now.
                for path in created:
                    path.rmdir()
