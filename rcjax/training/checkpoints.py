"""Orbax checkpoints with checksums, in a folder with one entry per saved step."""

import contextlib
import json
import logging
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Required, TypedDict

import jax
import msgspec
import numpy as np
from etils.epath.backend import fsspec_backend

from rcjax.core import parallel
from rcjax.core.errors import RcjaxError, accessing
from rcjax.core.formats import check_version
from rcjax.core.paths import entries, is_remote, move, plainly_named
from rcjax.core.root_logger import root_logger_kept
from rcjax.core.storage import copy_folder
from rcjax.training.step import TrainState, Variables

with root_logger_kept():
    from orbax.checkpoint import v1 as ocp

logger = logging.getLogger(__name__)

_VERSION = 1
_KEEP = 2

Notes = dict[str, Any]  # JSON that is saved with a state.


class _Notes(TypedDict, total=False):
    format_version: Required[int]
    crc32: dict[str, int]
    skipped_images: list[str]
    unlogged_metrics: list[dict[str, float]]


class _DamagedError(RcjaxError):
    """A checkpoint doesn't decode, or its checksum is wrong."""


class Checkpoints:
    """Saves states in the background, and keeps the last two. Every process must take part.

    Arrays are stored as NumPy's, so they open on any number of devices. The optimiser's
    state is stored as a list of arrays, so it doesn't depend on the names of optax's classes.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cleanup = contextlib.ExitStack()
        self._checkpointer = ocp.training.Checkpointer(
            str(self._cleanup.enter_context(_for_orbax(folder.parent)) / folder.name),
            preservation_policy=ocp.training.preservation_policies.LatestN(_KEEP),
            cleanup_tmp_directories=True,
        )

    def save(self, state: TrainState, notes: Notes) -> None:
        """Saves a state that is in main memory."""
        parts = {"variables": state.variables, "optimizer": jax.tree.leaves(state.optimizer_state)}
        sums = {name: _crc32(tree) for name, tree in parts.items()}
        metadata = {"format_version": _VERSION, "crc32": sums, **notes}
        save = self._checkpointer.save_checkpointables_async
        self._call(lambda: save(int(state.step), parts, force=True, custom_metadata=metadata))

    def close(self) -> None:
        """Waits for the last save."""
        with self._cleanup:
            self._call(self._checkpointer.close)

    def _call(self, action: Callable[[], Any]) -> None:
        """A failed save shows at the next call. TensorStore reports it as a long ValueError."""
        try:
            with ThreadPoolExecutor(1) as pool:  # Ctrl-C inside Orbax would abandon a save.
                pool.submit(action).result()
        except (OSError, ValueError) as error:
            guess = "is the bucket writable" if is_remote(self._folder) else "is the disk full"
            raise RcjaxError(
                f"Can't save a checkpoint in {self._folder}; {guess}? The earlier ones are whole, "
                f"so fix that and run it again. ({str(error).partition(' [')[0]})"
            ) from error


def saved_steps(folder: Path) -> list[int]:
    """The steps whose checkpoints are complete, oldest first."""
    with accessing(folder):
        names = [name for name in entries(folder) if name.isdecimal()] if folder.exists() else []
        if is_remote(folder):  # On a disk, Orbax names a folder only once it is complete.
            names = [name for name in names if (folder / name / "commit_success.txt").exists()]
    return sorted(map(int, names))


def intact_step(folder: Path) -> int:
    """The step of the newest intact checkpoint."""
    return _newest_intact(folder, ["variables"])[0]


def load_variables(folder: Path, like: Variables | None = None) -> Variables:
    """The variables of the newest intact checkpoint, which must have the shapes of `like`."""
    _, (variables,), _ = _newest_intact(folder, ["variables"])
    if like is not None:
        _check_shapes(folder, variables, like)
    return variables


def restore(folder: Path, like: TrainState) -> tuple[TrainState, Notes]:
    """The newest intact state, with the structure of `like`. Damaged later ones are moved aside."""
    step, (variables, optimizer), notes = _newest_intact(folder, ["variables", "optimizer"])
    wanted, structure = jax.tree.flatten(like.optimizer_state)
    _check_shapes(folder, [variables, optimizer], [like.variables, wanted])
    if any(other != step for other in parallel.gather(step)):
        raise RcjaxError(f"The processes see different checkpoints in {folder}. Start them again.")
    _move_aside(folder, after=step)
    return TrainState(like.step + step, variables, jax.tree.unflatten(structure, optimizer)), notes


def _check_shapes(folder: Path, stored: Any, wanted: Any) -> None:
    found, expected = (
        {jax.tree_util.keystr(path): np.shape(x) for path, x in jax.tree.leaves_with_path(tree)}
        for tree in (stored, wanted)
    )
    if found != expected:
        raise RcjaxError(
            f"The checkpoints in {folder} are not of the model that config.json and data.json "
            "describe. Undo any edit to those files, or copy them again."
        )


@parallel.in_first_process
def _move_aside(folder: Path, after: int) -> None:
    for damaged in (step for step in saved_steps(folder) if step > after):
        place = folder.with_name("damaged") / f"{damaged}-{time.time_ns()}"
        move(folder / str(damaged), place)
        logger.warning("It is now in %s.", place)


def _newest_intact(folder: Path, parts: list[str]) -> tuple[int, list[Any], Notes]:
    """The step, the named pytrees and the notes of the newest checkpoint that is not damaged."""
    for step in reversed(saved_steps(folder)):
        checkpoint = folder / str(step)
        with contextlib.suppress(_DamagedError):
            return step, *_decode(checkpoint, parts)
        # Orbax's errors don't tell damage from a failing disk or network, but a plain copy does.
        with accessing(checkpoint), tempfile.TemporaryDirectory() as scratch:
            copy_folder(checkpoint, copy := Path(scratch, "copy"))
            with contextlib.suppress(_DamagedError):
                return step, *_decode(copy, parts)
        logger.warning("Passing over the checkpoint %s, which is damaged.", checkpoint)
    raise RcjaxError(
        f"Every checkpoint in {folder} is damaged. Copy them again, or train in a new workdir."
    )


def _decode(checkpoint: Path, parts: list[str]) -> tuple[list[Any], Notes]:
    try:
        # Orbax would take metadata that it can't read for none.
        notes = json.loads((checkpoint / "_CHECKPOINT_METADATA").read_bytes())["custom_metadata"]
        msgspec.convert(notes, _Notes)
        check_version(checkpoint, notes["format_version"], newest=_VERSION)
        with _for_orbax(checkpoint) as path:
            trees = [ocp.load(str(path), checkpointable_name=part) for part in parts]
        if "crc32" in notes and list(map(_crc32, trees)) != [notes["crc32"][x] for x in parts]:
            raise _DamagedError
    except (RcjaxError, MemoryError):
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds, bare Exception too.
        raise _DamagedError from error
    return trees, notes


def _crc32(tree: Any) -> int:
    crc = 0
    for array in jax.tree.leaves(tree):
        crc = zlib.crc32(np.asarray(array).tobytes(), crc)
    return crc


@contextlib.contextmanager
def _for_orbax(path: Path) -> Iterator[Path]:
    """Yields a spelling of `path` that Orbax can use, and turns off its cache of bucket listings.

    With that cache, it would miss what other processes and TensorStore write.
    """
    with root_logger_kept(), contextlib.ExitStack() as stack:
        if is_remote(path):
            listings = fsspec_backend.fs(str(path)).dircache  # The program may use it too.
            stack.callback(setattr, listings, "use_listings_cache", listings.use_listings_cache)
            listings.use_listings_cache = False
            listings.clear()
        yield stack.enter_context(plainly_named(path))
