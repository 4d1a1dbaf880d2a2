"""Hidden files and folders for work in progress, and the removal of those that a kill left.

A writer locks its scratch. The system drops the lock when the process ends, however it ends.
"""

import contextlib
import hashlib
import os
import platform
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_NAMES = f".rcjax-{'[0-9a-f]' * 32}.partial"
_THIS_MACHINE = f".rcjax-{hashlib.sha256(os.fsencode(platform.node())).hexdigest()[:8]}"
_DAY = 24 * 60 * 60


@contextlib.contextmanager
def scratch_beside(path: Path, make: Callable[[Path], None]) -> Iterator[Path]:
    """Yields a new path, which `make` has created. It is removed unless the block renames it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent)
    while True:
        scratch = path.with_name(f"{_THIS_MACHINE}{secrets.token_hex(12)}.partial")
        try:
            try:
                make(scratch)
            except OSError as error:
                error.filename = str(path)
                raise
            with locked(scratch, wait=True):
                if scratch.exists():  # Until it was locked, it looked abandoned.
                    yield scratch
                    return
        finally:
            _remove(scratch)


def _remove_abandoned(folder: Path) -> None:
    for scratch in folder.glob(_NAMES):
        with contextlib.suppress(OSError), locked(scratch, wait=False) as is_free:
            # A shared disk may not show the locks of another machine.
            is_local = scratch.name.startswith(_THIS_MACHINE)
            if is_free and (is_local or time.time() - scratch.stat().st_mtime > _DAY):
                _remove(scratch)


@contextlib.contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[bool]:
    """Yields whether it has the lock. Where there are no locks, nothing looks abandoned."""
    with contextlib.ExitStack() as stack:
        has_lock = False
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                has_lock = True
        yield has_lock


def _remove(scratch: Path) -> None:
    if scratch.is_dir():
        shutil.rmtree(scratch)
    else:
        scratch.unlink(missing_ok=True)
