"""Orbax checkpoints, in a folder with one entry per saved step."""

import contextlib
import errno
import functools
import json
import logging
import re
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Required, TypedDict

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.core.formats import check_version
from rcjax.core.paths import entries, is_remote, move, plainly_named
from rcjax.core.reaching import patiently
from rcjax.core.schemas import mismatch
from rcjax.training.step import TrainState, Variables

logger = logging.getLogger(__name__)

_VERSION = 1
_KEEP = 2
# TensorStore raises a ValueError for everything. These of its codes say nothing about a file.
_STORAGE_FAULT = (
    r"^(PERMISSION_DENIED|UNAUTHENTICATED|UNAVAILABLE|RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED|ABORTED)"
    r"|\[os_error_code='(?!2'|20'|21')"
)

Notes = dict[str, Any]  # JSON that is saved with a state.


class _Notes(TypedDict, total=False):
    format_version: Required[int]
    crc32: dict[str, int]
    skipped_images: list[str]
    unlogged_metrics: list[dict[str, float]]


class _DamagedError(RcjaxError):
    """Every file of a checkpoint can be read, and they don't add up."""


def saved_steps(folder: Path) -> list[int]:
    """The steps that are saved whole, oldest first."""

    def list_steps() -> list[int]:
        names = [name for name in entries(folder) if name.isdecimal()] if folder.exists() else []
        if is_remote(folder):  # On a disk, Orbax names a folder only once it is complete.
            names = [name for name in names if (folder / name / "commit_success.txt").exists()]
        return sorted(map(int, names))

    return patiently(list_steps, folder)


def load_variables(folder: Path, like: Variables | None = None) -> Variables:
    """The newest sound checkpoint's model, which must have the shapes of `like`. Writes nothing."""
    _, (variables,), _ = _newest_sound(folder, ["variables"])
    if like is not None:
        _check_shapes(folder, variables, like)
    return variables


def sound_step(folder: Path) -> int:
    """The step whose model `load_variables` would give."""
    return _newest_sound(folder, ["variables"])[0]


def restore(folder: Path, like: TrainState) -> tuple[TrainState, Notes]:
    """The newest sound state, with the structure of `like`. Later steps are moved aside."""
    step, (variables, optimizer), notes = _newest_sound(folder, ["variables", "optimizer"])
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


def _newest_sound(folder: Path, parts: list[str]) -> tuple[int, list[Any], Notes]:
    cause = None
    for step in reversed(saved_steps(folder)):
        checkpoint = folder / str(step)
        try:
            trees, notes = patiently(functools.partial(_load, checkpoint, parts), checkpoint)
        except _DamagedError as error:
            logger.warning("Passing over the checkpoint %s, which is damaged.", checkpoint)
            cause = error
        else:
            if cause:
                logger.warning("Using that of step %d instead.", step)
            return step, trees, notes
    raise RcjaxError(
        f"Every checkpoint in {folder} is damaged. Copy them again, or train in a new workdir."
    ) from cause


def _load(checkpoint: Path, parts: list[str]) -> tuple[list[Any], Notes]:
    """Orbax hides some errors of the disk, so damage must show again after a plain read."""
    for part in (checkpoint / name for name in parts):
        if not is_remote(part) and part.exists():  # It is cheap, and fails more plainly than Orbax.
            _read_every_file(part)
    with contextlib.suppress(_DamagedError):
        return _decode(checkpoint, parts)
    _read_every_file(checkpoint)
    return _decode(checkpoint, parts)


def _decode(checkpoint: Path, parts: list[str]) -> tuple[list[Any], Notes]:
    try:
        # Orbax would take metadata that it can't read for none.
        notes = json.loads((checkpoint / "_CHECKPOINT_METADATA").read_bytes())["custom_metadata"]
        if fault := mismatch(notes, _Notes):
            raise ValueError(fault)
        check_version(checkpoint, notes["format_version"], newest=_VERSION)
        with plainly_named(checkpoint) as plain, _indexed(plain, parts) as place:
            trees = [ocp.load(str(place), checkpointable_name=part) for part in parts]
        if "crc32" in notes and list(map(_crc32, trees)) != [notes["crc32"][x] for x in parts]:
            raise ValueError("The checksum is wrong.")
    except RcjaxError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds, bare Exception too.
        raise _storage_fault(error) or _DamagedError() from error
    return trees, notes


@contextlib.contextmanager
def _indexed(checkpoint: Path, parts: list[str]) -> Iterator[Path]:
    """The checkpoint or, if it lacks its index, links to it and to the first process's own index.

    Orbax left the index out wherever it was given a path with brackets. The other has every array.
    """
    first, own = checkpoint / parts[0], "ocdbt.process_0"
    if is_remote(checkpoint) or (first / "manifest.ocdbt").exists() or not (first / own).exists():
        yield checkpoint
        return
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("", *parts):
            (links := Path(scratch, name)).mkdir(exist_ok=True)
            for source in [
                *(checkpoint / name).glob("[_c]*"),
                *(checkpoint / name / own).glob("*"),
            ]:
                (links / source.name).symlink_to(source)
        yield Path(scratch)


def _storage_fault(error: BaseException | None) -> BaseException | None:
    """An error to raise if this one, or any that led to it, blames the machine and not a file."""
    while error:
        is_lost = isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError)
        if isinstance(error, OSError) and error.errno and not is_lost:
            return OSError(error.errno, error.strerror)
        if isinstance(error, MemoryError):
            return OSError(errno.ENOMEM, "there is not enough memory")
        if re.search(_STORAGE_FAULT, str(error)):
            return OSError(errno.EIO, str(error).partition(" [")[0])
        error = error.__cause__ or error.__context__
    return None


def _read_every_file(path: Path) -> None:
    if path.is_dir():
        for name in filter(None, entries(path)):
            _read_every_file(path / name)
    else:
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass


def _crc32(tree: Any) -> int:
    crc = 0
    for array in jax.tree.leaves(tree):
        crc = zlib.crc32(np.asarray(array).tobytes(), crc)
    return crc


class Checkpoints:
    """Saves in the background, and keeps the last two steps. Every process must take part.

    Arrays are stored as NumPy's, so they open on any number of devices. The optimiser's
    state is stored as a list of arrays, so it doesn't depend on the names of optax's classes.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._link = contextlib.ExitStack()
        self._checkpointer = ocp.training.Checkpointer(
            str(self._link.enter_context(plainly_named(folder.parent)) / folder.name),
            preservation_policy=ocp.training.preservation_policies.LatestN(_KEEP),
            cleanup_tmp_directories=True,
        )

    def save(self, state: TrainState, notes: Notes) -> None:
        """Saves a state that is in main memory."""
        parts = {"variables": state.variables, "optimizer": jax.tree.leaves(state.optimizer_state)}
        sums = {name: _crc32(tree) for name, tree in parts.items()}
        metadata = {"format_version": _VERSION, "crc32": sums, **notes}
        with self._explained():
            self._checkpointer.save_checkpointables_async(
                int(state.step), parts, force=True, custom_metadata=metadata
            )

    def close(self) -> None:
        """Waits for the last save."""
        with self._link, self._explained():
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
