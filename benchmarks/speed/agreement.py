"""Checks that train, lenses, repair, predict, embed and audit give a GPU a CPU's answers.

Each job runs once on each, on the bundled digits, in a process of its own. All but training start
from the model that the CPU trained. A rehearsal puts an accelerator's programs on the CPU.
"""

import functools
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import rcjax

Values = dict[str, Any]

# The largest difference in a probability or an accuracy, and in a loss as a share of itself.
# A GPU multiplies in TF32, and a fit enlarges its errors.
_TOLERANCES = {"train": 0.05, "lenses": 0.05, "repair": 0.05, "predict": 0.02, "audit": 0.02}
_SHORT = {"train.log_every": 1, "eval.monitor_examples": 64}


def train(out: Path, host: Path) -> Values:
    network = {"model.name": "resnet18", "model.width": 32, "data.size": 64, "eval.repeats": 1}
    # At the usual rate Adam's first steps overshoot, and even two CPUs' third losses are 2% apart.
    schedule = {"train.steps": 150, "optimizer.learning_rate": 2e-4}
    results = _run("rccnn:plain", network | schedule, out)
    return _first_losses(out) | {"top1": results["top1"]["none"]}


def lenses(out: Path, host: Path) -> Values:
    settings = {"host.model": str(host), "data.train_examples": 512, "eval.examples": 256}
    _run("lenses", settings | {"train.steps": 40}, out)
    return _first_losses(out) | _accuracies(out, ["none", "rot90"])


def repair(out: Path, host: Path) -> Values:
    rcjax.repair(host, "sample", "quarter-turns,noise:160", out=out, effort="fast")
    return _accuracies(out, ["none", "rot90", "noise:160"])


def predict(out: Path, host: Path) -> Values:
    from rcjax.data.sources import open_source

    digits: Any = open_source("sample", exif=True).train.at_most(300)
    model, pictures = rcjax.load(host), [digits.read(i)[0] for i in range(300)]
    embeddings = model.embed(pictures)
    return {
        "probabilities": model.predict(pictures),
        "of one digit": model.predict(pictures[0]),
        "directions": embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True),
    }


def audit(out: Path, host: Path) -> Values:
    (model,) = rcjax.audit(host, "sample", out=out, quick=True)["models"]
    return model["top1"]


def _run(name: str, settings: Values, out: Path) -> Values:
    config = rcjax.get_config(name)
    config.update_from_flattened_dict(_SHORT | settings)
    return rcjax.train_and_evaluate(config, out)


def _first_losses(workdir: Path) -> Values:
    """Later ones drift apart on any two machines."""
    losses = [loss for _, loss in rcjax.measures.history(workdir)["history"]["train"][:3]]
    return {"log of the loss": np.log(losses)}


def _accuracies(model: Path, changes: list[str]) -> Values:
    return rcjax.measures.accuracy(model, "sample", changes)["top1"]


def _on(side: str, job: str, scratch: Path) -> Values:
    """`side` is "cpu", "cuda", or "plain" for a rehearsal."""
    os.environ["JAX_PLATFORMS"] = "cuda" if side == "cuda" else "cpu"
    os.environ["TQDM_DISABLE"] = "1"
    import jax

    if side == "plain":
        jax.default_backend = lambda: "gpu"
        jax.lax.platform_dependent = lambda *arrays, default, **_: default(*arrays)  # type: ignore[assignment]
    return globals()[job](scratch / f"{job}-{side}", scratch / "train-cpu")


def start(scratch: Path, gpu: bool) -> Callable[[], None]:
    """Runs every job, and returns what prints the verdicts."""
    sides, context = ("cpu", "cuda" if gpu else "plain"), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(8 if gpu else 2, context, max_tasks_per_child=1) as pool:
        found = {"train": [pool.submit(_on, side, "train", scratch) for side in sides]}
        found["train"][0].result()
        for job in ("repair", "lenses", "audit", "predict"):
            found[job] = [pool.submit(_on, side, job, scratch) for side in sides]
    return functools.partial(_report, found)


def _report(found: dict[str, list[Any]]) -> None:
    failed = []
    for job, futures in found.items():
        if error := futures[0].exception() or futures[1].exception():
            difference, verdict = np.nan, f"failed: {error!r}"
        else:
            ours, theirs = (future.result() for future in futures)
            difference = np.max([np.max(np.abs(np.subtract(ours[k], theirs[k]))) for k in ours])
            verdict = "agrees" if difference <= _TOLERANCES[job] else "differs"
        print(f"| {job}, with the CPU | {verdict} | | | | | {difference:.0e} |", flush=True)
        failed += [] if verdict == "agrees" else [job]
    if failed:
        raise ValueError(f"these don't agree with the CPU: {', '.join(failed)}")
