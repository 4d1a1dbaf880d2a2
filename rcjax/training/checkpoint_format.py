"""One checkpoint: its checksums, and how to tell damage to it from a fault of the storage."""

import contextlib
import errno
import json
import re
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Required, TypedDict

import jax
import numpy as np
from etils.epath.backend import fsspec_backend

from rcjax.core.errors import RcjaxError
from rcjax.core.formats import check_version
from rcjax.core.paths import entries, is_remote, plainly_named
from rcjax.core.root_logger import root_logger_kept
from rcjax.core.schemas import mismatch

with root_logger_kept():
    from orbax.checkpoint import v1 as ocp

_VERSION = 1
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


class DamagedError(RcjaxError):
    """Every file of a checkpoint can be read, and they don't add up."""


def metadata_for(parts: dict[str, Any], notes: Notes) -> Notes:
    """What is saved beside the parts, so that `read_parts` can check them."""
    sums = {name: _crc32(tree) for name, tree in parts.items()}
    return {"format_version": _VERSION, "crc32": sums, **notes}


@contextlib.contextmanager
def for_orbax(path: Path) -> Iterator[Path]:
    """A path that Orbax reads rightly. Meanwhile it sees what others have written to a bucket."""
    with root_logger_kept(), contextlib.ExitStack() as stack:
        if is_remote(path):
            listings = fsspec_backend.fs(str(path)).dircache  # The program may use it too.
            stack.callback(setattr, listings, "use_listings_cache", listings.use_listings_cache)
            listings.use_listings_cache = False
            listings.clear()
        yield stack.enter_context(plainly_named(path))


def read_parts(checkpoint: Path, parts: list[str]) -> tuple[list[Any], Notes]:
    """Orbax hides some errors of the disk, so damage must show again after a plain read."""
    for part in (checkpoint / name for name in parts):
        if not is_remote(part) and part.exists():  # It is cheap, and fails more plainly than Orbax.
            _read_every_file(part)
    with contextlib.suppress(DamagedError):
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
        with for_orbax(checkpoint) as plain, _indexed(plain, parts) as place:
            trees = [ocp.load(str(place), checkpointable_name=part) for part in parts]
        if "crc32" in notes and list(map(_crc32, trees)) != [notes["crc32"][x] for x in parts]:
            raise ValueError("The checksum is wrong.")
    except RcjaxError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds, bare Exception too.
        raise _storage_fault(error) or DamagedError() from error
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
