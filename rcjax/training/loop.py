"""The training loop: steps, metrics and checkpoints, from wherever the last run stopped."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from rcjax.changes.old_names import with_current_keys
from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import CHECKPOINTS
from rcjax.core.progress import TimeEstimate, progress_bar
from rcjax.data.streaming import SkippedImages
from rcjax.training.checkpoints import Checkpoints, restore, saved_steps
from rcjax.training.metrics import MetricWriter
from rcjax.training.preemption import Termination
from rcjax.training.profiling import traced
from rcjax.training.step import Method, Metrics, Variables, initial_state, make_step

logger = logging.getLogger(__name__)


class Cadence(NamedTuple):
    """How long to train, and how many steps apart things happen. All happen at the last step."""

    steps: int
    log_every: int
    eval_every: int
    checkpoint_every: int


def train(
    method: Method,
    optimizer: optax.GradientTransformation,
    batches: Callable[[int, int], Generator[Any, None, None]],
    *,
    workdir: Path | None,
    cadence: Cadence,
    seed: int,
    frozen: Variables,
    monitor: Callable[[Variables], dict[str, float]] = lambda _: {},
    skipped: SkippedImages | None = None,
    initial: Variables | None = None,
    steps_of_scoring: float = 0,
    profile: bool = False,
    devices: parallel.Devices = None,
    part: str | None = None,
) -> Variables:
    """Trains to `cadence.steps`, and returns the variables that `method.predict` takes.

    On SIGTERM it saves the step that it is on, and exits.

    Args:
      method, optimizer: what to minimise, and how.
      batches: gives the batches from one step to another.
      workdir: where metrics and checkpoints go. Training continues from its newest checkpoint.
        Without one, nothing is saved.
      cadence: the number of steps, and the intervals.
      seed: of the initial weights and of each step's randomness.
      frozen: variables that the method reads and can't change.
      monitor: scores the variables, at each `cadence.eval_every`.
      skipped: saved with each checkpoint, so that a resumed run still counts them.
      initial: values to start from, in place of the method's random ones.
      steps_of_scoring: about how long the caller's work afterwards takes, for the time estimate.
      profile: whether to trace some steps.
      devices: those that share each batch, if not all.
      part: its name, if it is one of several in a job. It then logs no estimate of the time.
    """
    folder = workdir / CHECKPOINTS if workdir else None
    state = initial_state(method, optimizer, seed, initial)
    skipped = SkippedImages() if skipped is None else skipped
    window: list[Metrics] = []  # Stays on the device until it is logged, so that steps queue up.
    if folder and parallel.in_first_process(saved_steps)(folder):
        state, notes = restore(folder, like=state)
        skipped.restore(notes.get("skipped_images", []))
        window = [with_current_keys(x) for x in notes.get("unlogged_metrics", [])]
        window = jax.tree.map(np.float32, window)
        logger.info("Resuming from step %d.", state.step)
    start = last_saved = int(state.step)
    state, frozen = parallel.replicate((state, frozen), devices)
    train_step, first = make_step(method, optimizer, seed, devices), parallel.is_first_process()

    def write(step: int, window: list[Metrics], scores: dict[str, float]) -> None:
        scalars = jax.tree.map(lambda *xs: float(np.mean(xs)), *jax.device_get(window)) | scores
        _check_finite(scalars, step, last_saved)
        writer.write(step, scalars)
        bar.set_postfix(loss=f"{scalars['loss']:.4g}", refresh=False)

    metrics: Metrics = {}
    overdue: list[Metrics] = []
    estimate = TimeEstimate()
    with (
        Termination() as termination,
        closing(Checkpoints(folder)) if folder else nullcontext() as checkpoints,
        closing(MetricWriter(workdir if first else None, start)) as writer,
        closing(batches(start, cadence.steps)) as untraced,
        closing(traced(untraced, workdir) if workdir and profile and first else untraced) as stream,
        progress_bar(None, part or "Step", cadence.steps, initial=start) as bar,
    ):
        for step, batch in enumerate(stream, start + 1):
            termination.poll()
            previous, (state, metrics) = metrics, train_step(state, frozen, batch)
            termination.defer()  # Not while compiling, which is long and leaves nothing to save.
            jax.block_until_ready(previous)  # A longer queue would hold up a stop.
            if overdue:
                write(step - 1, overdue, {})
            window, overdue = [*window, metrics], []
            bar.update()
            if not part:
                estimate.tick(cadence.steps - step + steps_of_scoring)
            log, evaluate, save = (
                step % every == 0 or step == cadence.steps
                for every in (cadence.log_every, cadence.eval_every, cadence.checkpoint_every)
            )
            stop = termination.agreed()
            if evaluate or save or (log and stop):
                write(step, window, monitor({**state.variables, **frozen}) if evaluate else {})
                window = []
            elif log:  # Once the next step is queued, so that the device has work meanwhile.
                window, overdue = [], window
            if checkpoints and (save or stop):
                snapshot, unlogged = jax.device_get(state), jax.tree.map(float, window)
                _check_finite(snapshot, step, last_saved)
                writer.sync()
                notes = {
                    "skipped_images": skipped.names_in_all_processes(),
                    "unlogged_metrics": unlogged,
                }
                checkpoints.save(snapshot, notes)
                last_saved = step
            if stop:
                logger.warning("Stopping at step %d, as asked. Run it again to resume.", step)
                break
    return {**state.variables, **frozen}


def _check_finite(tree: Any, step: int, last_saved: int) -> None:
    if all(np.isfinite(x).all() for x in jax.tree.leaves(tree)):
        return
    kept = f" The last good checkpoint, of step {last_saved}, is kept." if last_saved else ""
    raise RcjaxError(
        f"The loss became NaN or infinite by step {step}.{kept} Lower optimizer.learning_rate or "
        "set optimizer.clip_norm, and train in a new workdir."
    )
