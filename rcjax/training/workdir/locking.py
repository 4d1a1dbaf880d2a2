"""Keeps two runs out of one workdir."""

import contextlib
import logging
import re
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import LOCK
from rcjax.core.outputs import back_up
from rcjax.core.paths import is_remote, read_remote

logger = logging.getLogger(__name__)

_RENEW_SECONDS = 5.0


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Locks a workdir, or raises if another run has it. The first process locks it for all."""
    with contextlib.ExitStack() as stack:
        lock = _leased(folder) if is_remote(folder) else _system_lock(folder)
        parallel.in_first_process(stack.enter_context)(lock)
        yield


@contextlib.contextmanager
def _system_lock(folder: Path) -> Iterator[None]:
    """A file lock, which ends with the process. Folders made for it are removed if left empty."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    lock = filelock.FileLock(folder / LOCK)
    back_up(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise _in_use(folder) from error
    try:
        yield
    finally:
        lock.release()
        if [entry.name for entry in folder.glob("*")] in ([], [LOCK]):
            (folder / LOCK).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # Another run may have a parent by now.
                for path in created:
                    path.rmdir()


@contextlib.contextmanager
def _leased(folder: Path) -> Iterator[None]:
    """A lease, as a bucket has no locks: its holder keeps rewriting a file, or else it is free."""
    lease, released = folder / LOCK, threading.Event()

    def holder() -> bytes | None:
        try:
            return read_remote(lease)
        except FileNotFoundError:
            return None

    def renew() -> bytes:
        lease.write_bytes(token := uuid.uuid4().hex.encode())
        return token

    def keep_renewing() -> None:
        while not released.wait(_RENEW_SECONDS):
            with contextlib.suppress(Exception):  # An outage mustn't end the renewals.
                renew()

    if earlier := holder():
        logger.info("Checking whether another run is still using %s.", folder)
        time.sleep(3 * _RENEW_SECONDS)
        if holder() not in (earlier, None):
            raise _in_use(folder)
        if not re.fullmatch(b"[0-9a-f]{32}", earlier):
            back_up(lease)
    ours = renew()
    time.sleep(_RENEW_SECONDS / 2)  # Of two runs that start together, the later write wins.
    if holder() != ours:
        raise _in_use(folder)
    (thread := threading.Thread(target=keep_renewing, daemon=True)).start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        lease.unlink(missing_ok=True)


def _in_use(folder: Path) -> RcjaxError:
    return RcjaxError(
        f"Another run is using {folder}. Wait for it, stop it, or use another workdir."
    )
