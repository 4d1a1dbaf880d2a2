"""Times rcjax against PyTorch, and against itself, in alternating rounds.

    pip install torch torchvision timm
    python benchmarks/speed PHOTOS          # CPU
    python benchmarks/speed PHOTOS --gpu    # One GPU, larger batches, and torch.compile too

A PyTorch job is timed only after it has computed the same values as ours.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sides import Side

Job = tuple[str, dict[str, Any]]

TOLERANCE, ROUGH_TOLERANCE = 2e-3, 2e-2
# Rounding flips a few of ResNet's ReLUs, and torchvision resizes a level off Pillow.
ROUGH_JOBS = ("resnet18", "loader", "predict")


def against_pytorch(gpu: bool, photos: str, model: str) -> dict[str, Job]:
    batch_sizes = {"small": 64, "alexnet": 256 if gpu else 32, "resnet18": 128 if gpu else 16}
    return {
        "matmul": ("matmul", {"side": 8192 if gpu else 2048}),
        **{
            network: ("rccnn", {"network": network, "batch_size": size})
            for network, size in batch_sizes.items()
        },
        "lenses": ("lenses", {"batch_size": 64 if gpu else 8}),
        "tac": ("tac", {"shape": (32, 7, 7, 2048)}),
        "warp": ("warp", {"shape": (64, 227, 227, 3)}),
        "loader": ("loader", {"photos": photos, "batch_size": 32, "pillow": False}),
        "loader-pillow": ("loader", {"photos": photos, "batch_size": 32, "pillow": True}),
        "predict": ("predict", {"photos": photos, "model": model}),
    }


def against_ourselves(jobs: dict[str, Job], photos: str) -> dict[str, tuple[Job, Job]]:
    steps = {name: options for name, (job, options) in jobs.items() if job == "rccnn"}
    return {
        **{
            f"{name}/plain": (jobs[name], ("rccnn", options | {"variant": "plain"}))
            for name, options in steps.items()
        },
        "views/alexnet": (("two_views", steps["alexnet"]), jobs["alexnet"]),
        "fed/alexnet": (("rccnn", steps["alexnet"] | {"photos": photos}), jobs["alexnet"]),
    }


def largest_difference(ours: dict[str, Any], theirs: dict[str, Any]) -> float:
    """Relative, in the L2 norm of each value."""
    norm, pairs = np.linalg.norm, ((np.float64(ours[k]), theirs[k]) for k in ours | theirs)
    return float(np.max([norm(a - b) / (norm(a) or 1) for a, b in pairs], initial=0))


def alternate(sides: list[Side], rounds: int) -> np.ndarray:
    """Seconds per call, [side, round]."""
    return np.array([[side.seconds_per_call() for side in sides] for _ in range(rounds)]).T


def spread(ratios: np.ndarray) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def compare(name: str, job: Job, kinds: list[str], rounds: int, tolerance: float) -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        sides = [
            stack.enter_context(contextlib.closing(Side(kind, *job, Path(scratch, "inputs"))))
            for kind in ["ours", *kinds]
        ]
        differences = [largest_difference(sides[0].values, side.values) for side in sides[1:]]
        if not np.max(differences) <= tolerance:
            sys.exit(f"{name}: the sides differ by {np.max(differences):.2g} of their values.")
        times = alternate(sides, rounds)
        peaks = [side.peak_bytes() / 1e9 for side in sides]
        operations = sides[1].operations()
    for i, kind in enumerate(kinds, 1):
        medians = np.median(times[[0, i]], axis=1)
        cells = [
            f"{name}, {kind}",
            spread(times[i] / times[0]),
            "{:.1f}, {:.1f}".format(*1e3 * medians),
            "{:.0f}, {:.0f}".format(*operations / medians / 1e9),
            f"{sides[0].compile_seconds:.1f}, {sides[i].compile_seconds:.1f}",
            f"{peaks[0]:.1f}, {peaks[i]:.1f}",
            f"{differences[i - 1]:.0e}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", help="a folder of JPEG files")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="or its folder")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--compile", action="store_true", help="torch.compile too, on a CPU")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", nargs="+", metavar="JOB")
    arguments = parser.parse_args()
    gpu, rounds = arguments.gpu, arguments.rounds
    os.environ |= {
        "JAX_PLATFORMS": "cuda" if gpu else "cpu",
        "CUDA_VISIBLE_DEVICES": os.getenv("CUDA_VISIBLE_DEVICES", "0").split(",")[0] if gpu else "",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    jobs = against_pytorch(gpu, arguments.photos, arguments.model)
    pairs = against_ourselves(jobs, arguments.photos)
    chosen = arguments.only or [*jobs, *pairs]
    if set(chosen) - {*jobs, *pairs}:
        parser.error(f"the jobs are {', '.join([*jobs, *pairs])}")

    print("Each pair is ours, then PyTorch's.\n")
    print(
        "| Job | Our speed | ms | GFLOP/s | Compiling, s | Peak GB | Difference |\n"
        + "|---" * 7
        + "|"
    )
    for name in filter(jobs.__contains__, chosen):
        compiles = (gpu or arguments.compile) and jobs[name][0] not in ("loader", "matmul")
        kinds = ["eager", "compiled"] if compiles else ["eager"]
        rough = gpu or name in ROUGH_JOBS  # A GPU multiplies in TF32.
        compare(name, jobs[name], kinds, rounds, ROUGH_TOLERANCE if rough else TOLERANCE)
    print("\n| Jobs | Ratio of times |\n|---|---|")
    for name in filter(pairs.__contains__, chosen):
        with contextlib.ExitStack() as stack:
            sides = [contextlib.closing(Side("ours", *job, None)) for job in pairs[name]]
            first, second = alternate([stack.enter_context(side) for side in sides], rounds)
        print(f"| {name} | {spread(first / second)} |", flush=True)


if __name__ == "__main__":
    main()
