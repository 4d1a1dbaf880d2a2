"""Counts the photos a second that a training run can load, in threads and in worker processes.

    python benchmarks/loading.py PHOTOS --side 256

Each row is a process of its own, held to that many of this machine's cores.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from rcjax.cli import process
from rcjax.core.environment import WORKERS
from rcjax.core.threads import cores

_BATCH, _SECONDS, _ROUNDS = 64, 2.0, 3


def rate(photos: str, side: int, core_count: int, workers: int) -> float:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    os.environ[WORKERS] = str(workers)
    process.prepare()
    from rcjax.data.inputs import as_dataset
    from rcjax.data.loader import Loader
    from rcjax.data.preprocessing import Preprocessing

    preprocessing = Preprocessing(side, side, (0,) * 3, (1,) * 3)
    batches = Loader(as_dataset(photos, exif=True), preprocessing, _BATCH).shuffled(0, 0, 10**6)

    def one_round() -> float:
        start, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < _SECONDS:
            count += len(next(batches).image)
        return count / seconds

    rates = [one_round() for _ in range(2 + _ROUNDS)][2:]  # Workers take time to start.
    batches.close()
    return statistics.median(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos")
    parser.add_argument("--side", type=int, default=256, help="of the squares, in pixels")
    arguments = parser.parse_args()
    print("| Cores | Threads | A worker for every two cores | A worker for each core |")
    for count in (2**power for power in range(cores().bit_length())):
        rates = []
        for workers in (0, -(-count // 2), count):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rates.append(pool.submit(rate, arguments.photos, arguments.side, count, workers))
        print(f"| {count} | {' | '.join(f'{r.result():.0f}' for r in rates)} |", flush=True)


if __name__ == "__main__":
    main()
