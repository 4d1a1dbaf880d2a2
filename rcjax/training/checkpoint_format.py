"""Reads one checkpoint, and tells damage to it from a failure of the disk or the network.

The difference matters, as a damaged checkpoint is passed over for an older one.
"""

import contextlib
import errno
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Required, TypedDict

import jax
import numpy as np
from etils.epath.backend import fsspec_backend

from rcjax.core.errors import RcjaxError, accessing
from rcjax.core.formats import check_version
from rcjax.core.paths import is_remote, plainly_named
from rcjax.core.root_logger import root_logger_kept
from rcjax.core.schemas import mismatch
from rcjax.core.storage import files_in

with root_logger_kept():
    from orbax.checkpoint import v1 as ocp

_VERSION = 1
# TensorStore raises a ValueError for everything. These of its codes say nothing about a file.
_STORAGE_FAILURE = (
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
    """A checkpoint's files can be read, but they don't decode or their checksum is wrong."""


def metadata_for(parts: dict[str, Any], notes: Notes) -> Notes:
    """The notes, with the version and the checksums that `read_parts` checks."""
    sums = {name: _crc32(tree) for name, tree in parts.items()}
    return {"format_version": _VERSION, "crc32": sums, **notes}


@contextlib.contextmanager
def for_orbax(path: Path) -> Iterator[Path]:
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


def read_parts(checkpoint: Path, parts: list[str]) -> tuple[list[Any], Notes]:
    """The named pytrees of a checkpoint, and its notes. Raises `DamagedError` only for damage."""
    with accessing(checkpoint):
        for part in (checkpoint / name for name in parts):
            if not is_remote(part) and part.is_dir():  # Cheap, and its errors are the plainest.
                _read_every_file(part)
        with contextlib.suppress(DamagedError):
            return _decode(checkpoint, parts)
        # Orbax hides some failures to read, so damage must show again after a plain read.
        _read_every_file(checkpoint)
        return _decode(checkpoint, parts)


def _decode(checkpoint: Path, parts: list[str]) -> tuple[list[Any], Notes]:
    try:
        # Orbax would take metadata that it can't read for none.
        notes = json.loads((checkpoint / "_CHECKPOINT_METADATA").read_bytes())["custom_metadata"]
        if fault := mismatch(notes, _Notes):
            raise ValueError(fault)
        check_version(checkpoint, notes["format_version"], newest=_VERSION)
        with for_orbax(checkpoint) as path:
            trees = [ocp.load(str(path), checkpointable_name=part) for part in parts]
        if "crc32" in notes and list(map(_crc32, trees)) != [notes["crc32"][x] for x in parts]:
            raise ValueError("The checksum is wrong.")
    except RcjaxError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds, bare Exception too.
        raise _storage_failure(error) or DamagedError() from error
    return trees, notes


def _storage_failure(error: BaseException | None) -> OSError | None:
    """An error to raise if this one, or any that led to it, blames the machine and not a file."""
    while error:
        is_lost = isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError)
        if isinstance(error, OSError) and error.errno and not is_lost:
            return OSError(error.errno, error.strerror)
        if isinstance(error, MemoryError):
            return OSError(errno.ENOMEM, "there is not enough memory")
        if re.search(_STORAGE_FAILURE, str(error)):
            return OSError(errno.EIO, str(error).partition(" [")[0])
        error = error.__cause__ or error.__context__
    return None


def _read_every_file(folder: Path) -> None:
    for name in files_in(folder):
        (folder / name).read_bytes()


def _crc32(tree: Any) -> int:
    crc = 0
    for array in jax.tree.leaves(tree):
        crc = zlib.crc32(np.asarray(array).tobytes(), crc)
    return crc
