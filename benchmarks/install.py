"""What a plain install holds, and what each common job spends on importing it.

python benchmarks/install.py
"""

import builtins
import collections
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
import venv
from importlib import metadata
from pathlib import Path
from typing import Any

SCRIPT = Path(__file__).resolve()
HEAVY_MEGABYTES, HEAVY_SECONDS = 20, 0.1
JOBS = (
    "--help",
    "train --config=rccnn --config.data.source=photos --config.train.steps=2 --workdir=run",
    "predict run photos",
    "search run photos photos/0/0.pgm",
    "repair run photos --against=quarter-turns --out=fixed",
    "audit run --data=photos --out=report --quick",
)


def install(environment: Path) -> dict[str, float]:
    """Gives the megabytes of each package, without its bytecode."""
    venv.create(environment, symlinks=True)
    pip = [sys.executable, "-m", "pip", f"--python={environment}"]
    subprocess.run([*pip, "install", "--quiet", str(SCRIPT.parent.parent)], check=True)
    (site,) = environment.glob("lib/python*/site-packages")
    return {
        package.name: sum(f.size or 0 for f in package.files or () if f.suffix != ".pyc") / 1e6
        for package in metadata.distributions(path=[str(site)])
    }


def import_seconds(job: list[str]) -> dict[str, float]:
    """Runs the job here. A package is charged for its own modules, not for those that it imports.

    This counts CPU time, which a busy machine disturbs far less than that of `-X importtime`.
    """
    seconds: dict[str, float] = collections.defaultdict(float)
    stacks: dict[int, list[float]] = collections.defaultdict(lambda: [0.0])
    plain = builtins.__import__

    def timed(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        stack, start = stacks[threading.get_ident()], time.thread_time()
        stack.append(0.0)
        try:
            return plain(name, globals, locals, fromlist, level)
        finally:
            spent = time.thread_time() - start
            seconds[(globals["__name__"] if level else name).split(".")[0]] += spent - stack.pop()
            stack[-1] += spent

    builtins.__import__ = timed
    from rcjax.cli import main

    try:
        status = main(job)
    except SystemExit as stop:  # As after --help.
        status = int(stop.code or 0)
    if status:
        sys.exit(status)
    return seconds


def heaviest(costs: dict[str, float], least: float, digits: int) -> str:
    names = sorted((name for name in costs if costs[name] >= least), key=lambda n: -costs[n])
    return ", ".join(f"{name} {costs[name]:.{digits}f}" for name in names) or "nothing heavy"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sizes = install(Path(scratch, "venv"))
        print(f"{len(sizes)} packages, {sum(sizes.values()):.0f} MB:", end=" ")
        print(heaviest(sizes, HEAVY_MEGABYTES, 0), flush=True)
        for number in range(80):
            photo = Path(scratch, f"photos/{number % 2}/{number}.pgm")
            photo.parent.mkdir(parents=True, exist_ok=True)
            photo.write_bytes(b"P5 28 28 255\n" + random.Random(number).randbytes(28 * 28))
        variables = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false"}
        for job in JOBS:
            # With -I, neither PYTHONPATH nor this folder can stand in for what was installed.
            command = [f"{scratch}/venv/bin/python", "-I", str(SCRIPT), *job.split()]
            done = subprocess.run(
                command, cwd=scratch, env=variables, capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(done.stderr)
            print(done.stdout.splitlines()[-1], flush=True)


if __name__ == "__main__":
    if job := sys.argv[1:]:
        seconds = import_seconds(job)
        total = sum(seconds.values())
        print(f"{job[0]} imports for {total:.1f} s: {heaviest(seconds, HEAVY_SECONDS, 1)}")
    else:
        main()
