"""Reading a training run's batches ahead, in threads or in Grain's worker processes.

Threads share Python's lock for all but the decoding and scaling proper, which caps their rate
however many cores there are. Processes don't, but each takes seconds to start and some memory.
"""

import gc
import multiprocessing
import os
import shutil
import signal
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any

from rcjax.core.backends import tuning
from rcjax.core.environment import WORKERS
from rcjax.core.errors import RcjaxError
from rcjax.core.root_logger import root_logger_kept
from rcjax.core.threads import cores, readers

with root_logger_kept():
    import grain

_CORES_PER_WORKER = 2  # Each has as many threads, so that it isn't idle while it waits for a file.
_LEAST_WORKERS, _MOST_WORKERS, _MOST_PER_CORE = 4, 32, 4
_BATCHES_PER_WORKER = 4  # In shared memory at once: being written, queued, and being read.
_SHARED_MEMORY = Path("/dev/shm")


def asked_workers() -> str:
    """$RCJAX_WORKERS, checked. Unless it is set there are none, as each would import `__main__`."""
    asked, most = os.getenv(WORKERS) or "0", _MOST_PER_CORE * cores()
    if asked != "auto" and not asked.isdecimal():
        raise RcjaxError(f"The number of workers must be auto, 0 or more, not {asked!r}.")
    if asked != "auto" and int(asked) > most:
        raise RcjaxError(f"{asked} workers are too many for {cores()} cores. Use at most {most}.")
    return asked


def worker_count(batch_bytes: int, *, decodes: bool) -> int:
    """How many worker processes to start. With none, threads read the batches."""
    asked = asked_workers()
    room = _free_shared_memory() / (_BATCHES_PER_WORKER * max(1, batch_bytes))
    if asked == "auto":
        count = int(min(cores() // _CORES_PER_WORKER, _MOST_WORKERS, room))
        return count if decodes and tuning().has_spare_cores and count >= _LEAST_WORKERS else 0
    if int(asked) > room:
        raise RcjaxError(
            f"There is no room for {asked} workers. Use fewer, or enlarge {_SHARED_MEMORY}, as "
            "Docker's --shm-size does."
        )
    return int(asked)


def read_ahead(batches: grain.MapDataset, workers: int = 0) -> Generator[Any, None, None]:
    """Yields the batches in order, while threads or worker processes read the next ones."""
    threads = _CORES_PER_WORKER if workers else readers()
    stream = batches.to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=threads))
    if workers:
        stream = stream.mp_prefetch(grain.MultiprocessingOptions(workers), _follow_parent)
    opened = iter(stream)
    try:
        yield from opened
    finally:
        opened.close()
        if workers:  # Grain keeps the last batches in a cycle, and at exit they would be "leaked".
            del opened
            gc.collect()


def _free_shared_memory() -> float:
    """In bytes. The system kills a worker that needs more."""
    return shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.is_dir() else float("inf")


def _follow_parent(*_: int) -> None:
    """Makes a worker ignore stop signals and exit with the trainer, which must save first."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

    def exit_after(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(
        target=exit_after, args=[multiprocessing.parent_process()], daemon=True
    ).start()
