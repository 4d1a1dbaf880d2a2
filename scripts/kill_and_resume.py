"""Kills a run at random moments, and checks that it still ends as an unbroken one does.

python scripts/kill_and_resume.py --kills 20
"""

import argparse
import math
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import rcjax
from rcjax.training.checkpoints import saved_steps


class Kill(NamedTuple):
    last_saved: int
    during_a_save: bool


def start(flags: list[str], workdir: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "rcjax.main", *flags, f"--workdir={workdir}"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def signal_later(flags: list[str], workdir: Path, number: int, delay: float) -> float:
    """Signals a run `delay` seconds after its next checkpoint, and returns how long it lived on.

    The checkpoint after that cuts the delay short, or a fast machine would finish the run.
    """

    def wait_for_a_checkpoint(deadline: float) -> None:
        before = saved_steps(workdir / "checkpoints")[-1:]
        while process.poll() is None and time.monotonic() < deadline:
            if saved_steps(workdir / "checkpoints")[-1:] != before:
                return
            time.sleep(0.005)

    with start(flags, workdir) as process:
        wait_for_a_checkpoint(math.inf)
        wait_for_a_checkpoint(time.monotonic() + delay)
        process.send_signal(number)
        signalled = time.perf_counter()
    if process.returncode not in (-number, 128 + number):
        raise RuntimeError(f"The run ended by itself, with the status {process.returncode}.")
    return time.perf_counter() - signalled


def kill_repeatedly(
    flags: list[str], workdir: Path, *, kills: int, seed: int, within: float
) -> list[Kill]:
    rng, folder, record = random.Random(seed), workdir / "checkpoints", []
    for _ in range(kills):
        signal_later(flags, workdir, signal.SIGKILL, rng.uniform(0, within))
        record.append(Kill(saved_steps(folder)[-1], any(folder.glob("*tmp*"))))
    return record


def differences(a: Path, b: Path) -> list[str]:
    files = ("metrics.jsonl", "results.json")
    found = [name for name in files if (a / name).read_bytes() != (b / name).read_bytes()]
    same = jax.tree.map(np.array_equal, rcjax.load(a).variables, rcjax.load(b).variables)
    return found if jax.tree.all(same) else [*found, "weights"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    settings = {"steps": 30 * arguments.kills + 60, "batch_size": 32, "checkpoint_every": 5}
    flags = ["--config=rccnn", "--config.eval.repeats=1"]
    flags += [f"--config.train.{key}={value}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as folder:
        broken, whole = Path(folder, "broken"), Path(folder, "whole")
        seconds = signal_later(flags, broken, signal.SIGTERM, 0.1)
        print(f"After SIGTERM, it saved and exited in {seconds:.1f} s.")
        kills = kill_repeatedly(
            flags, broken, kills=arguments.kills, seed=arguments.seed, within=0.3
        )
        print("Killed after the checkpoints", *(kill.last_saved for kill in kills))
        print(f"{sum(kill.during_a_save for kill in kills)} of the kills cut a save short.")
        for workdir in (broken, whole):
            start(flags, workdir).wait()
        different = differences(broken, whole)
    print(f"These differ: {', '.join(different)}." if different else "Both runs end the same.")
    return bool(different)


if __name__ == "__main__":
    sys.exit(main())
