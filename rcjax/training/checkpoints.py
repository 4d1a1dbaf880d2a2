"""Orbax checkpoints, in a folder with one entry per saved step."""

import contextlib
import logging
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from rcjax import parallel
from rcjax.errors import RcjaxError
from rcjax.paths import is_remote, move_folder
from rcjax.storage import FORMAT_VERSION
from rcjax.training.step import TrainState, Variables

logger = logging.getLogger(__name__)

_KEEP = 2

Notes = dict[str, Any]  # JSON that is saved with a state.


def saved_steps(folder: Path) -> list[int]:
    """The steps that are saved whole, oldest first."""
    steps = [entry for entry in folder.glob("*") if entry.name.isdecimal()]
    if is_remote(folder):  # On a disk, Orbax names a folder only once it is complete.
        steps = [step for step in steps if (step / "commit_success.txt").exists()]
    return sorted(int(step.name) for step in steps)


def load_variables(folder: Path) -> Variables:
    """The newest sound checkpoint's model, without its optimiser. Writes nothing."""
    _, (variables,), _ = _newest_sound(folder, ["variables"])
    return variables


def sound_step(folder: Path) -> int:
    """The step whose model `load_variables` would give."""
    return _newest_sound(folder, ["variables"])[0]


def restore(folder: Path, like: TrainState) -> tuple[TrainState, Notes]:
    """The newest sound state, with the structure of `like`. Later steps are moved aside."""
    step, (variables, optimizer), notes = _newest_sound(folder, ["variables", "optimizer"])
    _move_aside(folder, after=step)
    optimizer_state = jax.tree.unflatten(jax.tree.structure(like.optimizer_state), optimizer)
    return TrainState(like.step + step, variables, optimizer_state), notes


@parallel.in_first_process
def _move_aside(folder: Path, after: int) -> None:
    for damaged in (step for step in saved_steps(folder) if step > after):
        place = folder.with_name("damaged") / f"{damaged}-{time.time_ns()}"
        move_folder(folder / str(damaged), place)
        logger.warning("It is now in %s.", place)


def _newest_sound(folder: Path, parts: list[str]) -> tuple[int, list[Any], Notes]:
    cause = None
    for step in reversed(saved_steps(folder)):
        try:
            trees, notes = _load(str((folder / str(step)).resolve()), parts)
        except Exception as error:  # Orbax and TensorStore raise many kinds, bare Exception too.
            logger.warning("Passing over the checkpoint %s, which is damaged.", folder / str(step))
            cause = error
        else:
            if cause:
                logger.warning("Using that of step %d instead.", step)
            return step, trees, notes
    raise RcjaxError(
        f"Every checkpoint in {folder} is damaged. Copy them again, or train in a new workdir."
    ) from cause


def _load(checkpoint: str, parts: list[str]) -> tuple[list[Any], Notes]:
    notes: Any = ocp.checkpointables_metadata(checkpoint).custom_metadata
    if "format_version" not in notes:  # Orbax takes unreadable metadata for none.
        raise ValueError("The metadata is lost.")
    trees = [ocp.load(checkpoint, checkpointable_name=part) for part in parts]
    if "crc32" in notes and list(map(_crc32, trees)) != [notes["crc32"][part] for part in parts]:
        raise ValueError("The checksum is wrong.")
    return trees, notes


def _crc32(tree: Any) -> int:
    crc = 0
    for array in jax.tree.leaves(tree):
        crc = zlib.crc32(np.asarray(array).tobytes(), crc)
    return crc


class Checkpoints:
    """Saves in the background, and keeps the last two steps. Every process must take part.

    Arrays are stored as plain host arrays, so they open on any number of devices. The optimiser's
    state is stored as a list of arrays, so it doesn't depend on the names of optax's classes.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._checkpointer = ocp.training.Checkpointer(
            str(folder.resolve()),
            preservation_policy=ocp.training.preservation_policies.LatestN(_KEEP),
            cleanup_tmp_directories=True,
        )

    def save(self, state: TrainState, notes: Notes) -> None:
        """Saves a state that is on the host."""
        parts = {"variables": state.variables, "optimizer": jax.tree.leaves(state.optimizer_state)}
        sums = {name: _crc32(tree) for name, tree in parts.items()}
        metadata = {"format_version": FORMAT_VERSION, "crc32": sums, **notes}
        with self._explained():
            self._checkpointer.save_checkpointables_async(
                int(state.step), parts, force=True, custom_metadata=metadata
            )

    def close(self) -> None:
        """Waits for the last save."""
        with self._explained():
            self._checkpointer.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """A failed save shows at the next call. TensorStore reports it as a long ValueError."""
        try:
            yield
        except (OSError, ValueError) as error:
            guess = "is the bucket writable" if is_remote(self._folder) else "is the disk full"
            raise RcjaxError(
                f"Can't save a checkpoint in {self._folder}; {guess}? The earlier ones are whole, "
                f"so fix that and run it again. ({str(error).partition(' [')[0]})"
            ) from error
