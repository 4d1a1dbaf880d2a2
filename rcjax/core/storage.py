"""Files and folders that appear whole or not at all."""

import contextlib
import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import entries, is_remote, upload
from rcjax.core.scratch import scratch_beside

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path to write, which becomes `path` only if the block succeeds.

    It replaces whatever is there, so a path that the user chose must go through `outputs`.
    """
    if is_remote(path):  # An object appears only once its upload is complete.
        with tempfile.TemporaryDirectory() as folder:
            with naming(scratch := Path(folder, path.name)):
                yield scratch
            upload(scratch, path)
        return
    path = Path(os.path.realpath(path))
    earlier = path.stat() if path.exists() else None
    mode = 0o600 if earlier else 0o666
    with naming(path), scratch_beside(path, lambda new: new.touch(mode)) as scratch:
        yield scratch
        sync(scratch)
        if earlier:
            _copy_permissions(earlier, scratch)
        scratch.replace(path)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """The system's error for a full disk doesn't say what was being written."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM and not error.filename:
            error.filename = str(path)
        raise


def sync(file: Path) -> None:
    """Some file systems report a full disk only now."""
    with file.open("rb+") as stream:
        os.fsync(stream.fileno())


def _copy_permissions(earlier: os.stat_result, to: Path) -> None:
    """As far as the user and the file system allow."""
    for owner in (-1, earlier.st_uid) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(to, owner, earlier.st_gid)
    with contextlib.suppress(OSError):
        to.chmod(earlier.st_mode & 0o777 | 0o400)


def files_in(folder: Path) -> list[str]:
    """The relative names of the files at any depth, sorted."""
    names: list[str] = []
    for name, is_folder in entries(folder).items():
        if name:  # A folder in a bucket may have a placeholder.
            names += [f"{name}/{x}" for x in files_in(folder / name)] if is_folder else [name]
    return sorted(names)


def copy_folder(source: Path, target: Path) -> None:
    """Copies a local folder's files to a new folder. In a bucket they appear one by one."""
    names = files_in(source)
    if is_remote(target):
        try:
            for name in names:
                upload(source / name, target / name)
        except BaseException:
            with contextlib.suppress(Exception):  # The bucket may be out of reach.
                delete(target)
            raise
        return
    with naming(target), scratch_beside(target, Path.mkdir) as scratch:
        for name in names:
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            with (source / name).open("rb") as original, (scratch / name).open("wb") as copy:
                shutil.copyfileobj(original, copy)
            sync(scratch / name)
        scratch.rename(target)


def delete(path: Path) -> None:
    """Deletes a file or a folder. A kill can't leave half of a local folder under its name."""
    if not path.is_dir() or path.is_symlink():
        path.unlink()
    elif is_remote(path):
        for name in files_in(path):
            (path / name).unlink()
    else:
        with scratch_beside(path, Path.mkdir) as scratch:
            path.rename(scratch / path.name)


def check_writable(folder: Path) -> None:
    """For before a long job, which would otherwise find out at its end."""
    if is_remote(folder):
        (probe := folder / f".rcjax-{uuid.uuid4().hex}").write_bytes(b"")
        probe.unlink()
        return
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise RcjaxError(
            f"Can't write in {existing}, which is a file, a dead link or read-only. Give a folder."
        )
