"""Times rcjax against PyTorch, and against itself, in alternating rounds.

    pip install torch torchvision timm
    python benchmarks/speed PHOTOS      # On the CPU.
    python benchmarks/speed --gpu       # Checks one GPU's answers, and times it. Offline.
    python benchmarks/speed --rehearse  # The steps of --gpu, on the CPU.

A PyTorch job is timed only after it has computed the same values as ours.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import agreement
import commands
import materials
import numpy as np
from jobs import ROUGH, Job, against_ourselves, against_pytorch
from sides import Side

_GPU_MINUTES = 9.5
_GPU_JOBS_AT_ONCE = 3  # Compiling is nearly all of the time. Three large steps overfill 80 GB.
_CPU_ONLY = ("loader", "fed/", "matmul", "/plain")


def largest_difference(ours: dict[str, Any], theirs: dict[str, Any]) -> float:
    """Relative, in the L2 norm of each value."""
    norm, pairs = np.linalg.norm, ((np.float64(ours[k]), theirs[k]) for k in ours | theirs)
    return float(np.max([norm(a - b) / (norm(a) or 1) for a, b in pairs], initial=0))


def alternate(sides: Sequence[Side], rounds: int) -> np.ndarray:
    """Seconds per call, [side, round]."""
    return np.array([[side.seconds_per_call() for side in sides] for _ in range(rounds)]).T


def spread(ratios: np.ndarray) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def report_against_pytorch(name: str, sides: Sequence[Side], rounds: int, tolerance: float) -> None:
    ours, *others = sides
    differences = [largest_difference(ours.values, side.values) for side in others]
    if not np.max(differences) <= tolerance:
        raise ValueError(f"the sides differ by {np.max(differences):.2g} of their values")
    our_times, *times = alternate(sides, rounds)
    peaks, operations = [side.peak_bytes() / 1e9 for side in sides], others[0].operations()
    for side, its_times, peak, difference in zip(
        others, times, peaks[1:], differences, strict=True
    ):
        medians = np.median([our_times, its_times], axis=1)
        cells = [
            f"{name}, {side.kind}",
            spread(its_times / our_times),
            "{:.1f}, {:.1f}".format(*1e3 * medians),
            "{:.0f}, {:.0f}".format(*operations / medians / 1e9),
            f"{ours.compile_seconds:.1f}, {side.compile_seconds:.1f}",
            f"{peaks[0]:.1f}, {peak:.1f}",
            f"{difference:.0e}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def report_against_ourselves(name: str, sides: Sequence[Side], rounds: int) -> None:
    first, second = alternate(sides, rounds)
    print(f"| {name}, ratio of our times | {spread(first / second)} | | | | | |", flush=True)


def measure(arguments: argparse.Namespace, scratch: Path) -> list[str]:
    """Prints each row as it comes, and returns the names of those that failed."""
    photos = arguments.photos or materials.small_photos(scratch / "photos")
    jobs = against_pytorch(arguments.gpu, photos, scratch)
    pairs = against_ourselves(jobs, photos)
    names = arguments.only or [*jobs, *pairs]
    if set(names) - {*jobs, *pairs, *commands.NAMES, "agreement"}:
        sys.exit(f"The jobs are agreement, {', '.join([*commands.NAMES, *jobs, *pairs])}.")
    if arguments.checks and not arguments.only:
        names = [n for n in names if not any(x in n for x in _CPU_ONLY)]
        names = ["agreement", *commands.NAMES, *names]

    def start(name: str, stack: contextlib.ExitStack) -> Callable[[], None]:
        """Compiles a row's sides, all at once on a GPU, and returns what times them."""
        if name == "agreement":
            return agreement.start(scratch, arguments.gpu)
        if name in commands.NAMES:
            return commands.start(name, photos, scratch, arguments.gpu)

        def side(kind: str, job: Job, inputs: Path | None = None) -> Side:
            return stack.enter_context(contextlib.closing(Side(kind, job, inputs)))

        report: Callable[[], None]
        if name in pairs:
            sides = [side("ours", job) for job in pairs[name]]
            report = lambda: report_against_ourselves(name, sides, arguments.rounds)  # noqa: E731
        else:
            job = jobs[name]()
            kinds = [k for k in arguments.against if job.compiles or k != "compiled"]
            sides = [side(kind, job, scratch / f"{name}.pickle") for kind in ["ours", *kinds]]
            tolerance = max(job.tolerance, ROUGH * arguments.gpu)  # A GPU multiplies in TF32.
            report = lambda: report_against_pytorch(name, sides, arguments.rounds, tolerance)  # noqa: E731
        with ThreadPoolExecutor(len(sides) if arguments.gpu else 1) as pool:
            list(pool.map(Side.warm_up, sides))
        return report

    print("Each pair is ours, then PyTorch's.\n")
    print("| Job | Our speed | ms | GFLOP/s | Compiling, s | Peak GB | Difference |")
    print("|---" * 7 + "|", flush=True)
    failed, at_once = [], _GPU_JOBS_AT_ONCE if arguments.gpu else 1
    for first in range(0, len(names), at_once):
        with contextlib.ExitStack() as stack:
            with ThreadPoolExecutor(at_once) as pool:  # Nothing is timed until all are idle.
                started = {n: pool.submit(start, n, stack) for n in names[first : first + at_once]}
            for name, report in started.items():
                try:
                    report.result()()
                except Exception:  # The other rows are still worth having.
                    traceback.print_exc()
                    print(f"| {name} | failed | | | | | |", flush=True)
                    failed.append(name)
    return failed


def give_up() -> None:
    print("\nTime is up. Measure the rows that are missing with --only.", flush=True)
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", nargs="?", help="a folder of JPEGs (default: made-up ones)")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--gpu", action="store_true", help=f"stops after {_GPU_MINUTES} minutes")
    where.add_argument("--rehearse", action="store_true")
    parser.add_argument("--compile", action="store_true", help="torch.compile too, on a CPU")
    parser.add_argument("--untuned", action="store_true", help="PyTorch without our allocator too")
    parser.add_argument("--rounds", type=int, help="default: 7, or 3 on a GPU")
    parser.add_argument("--only", nargs="+", metavar="JOB")
    arguments = parser.parse_args()
    gpu = arguments.gpu
    arguments.checks = gpu or arguments.rehearse
    arguments.rounds = arguments.rounds or (3 if arguments.checks else 7)
    kinds = {
        "tuned": not arguments.checks,
        "eager": arguments.checks or arguments.untuned,
        "compiled": arguments.checks or arguments.compile,
    }
    arguments.against = [kind for kind, wanted in kinds.items() if wanted]
    os.environ |= {
        "JAX_PLATFORMS": "cuda" if gpu else "cpu",
        "CUDA_VISIBLE_DEVICES": os.getenv("CUDA_VISIBLE_DEVICES", "0").split(",")[0] if gpu else "",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TORCHINDUCTOR_COMPILE_THREADS": "4",  # By default each side would take every core.
        "HF_HUB_OFFLINE": "1",
    }
    if gpu:
        timer = threading.Timer(60 * _GPU_MINUTES, give_up)
        timer.daemon = True
        timer.start()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        if failed := measure(arguments, Path(scratch)):
            sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
