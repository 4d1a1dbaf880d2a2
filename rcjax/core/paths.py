"""Paths on a disk or in a Cloud Storage bucket, behind one interface."""

import contextlib
import errno
import functools
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from rcjax.core.errors import RcjaxError, accessing

PathLike = str | os.PathLike[str]

_LEADS_NOWHERE = (errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_MISREAD = r"[\[\]*?\\\ud800-\udfff]|gs:|\.__lock"


def as_path(name: PathLike) -> Path:
    """Expands "~". For gs://, gives a stand-in with the methods of a `Path`, but no `fspath`."""
    if not isinstance(name, str | os.PathLike) and not is_remote(name):
        raise RcjaxError(f"Give the path of one file or folder here, not a {type(name).__name__}.")
    if not (text := str(name)):  # A shell's unset variable would mean the current folder.
        raise RcjaxError("A path is empty. Give a file or a folder; the current folder is `.`.")
    if not (url := re.match(r"([a-z][a-z0-9]+)://([^/]*)", text)):
        return Path(os.path.expanduser(name))  # noqa: PTH111  # Path's raises on "~draft.jpg".
    if url[1] != "gs" or not url[2]:
        raise RcjaxError(f"Can't use {text}. Give a local path, or gs://BUCKET/PATH.")
    return _bucket(url[2]) / text[url.end() :].strip("/")


def is_remote(path: PathLike) -> bool:
    return str(path).startswith("gs://")


def status_of(path: Any) -> os.stat_result | None:
    """None if nothing is at a path. Unlike `Path.exists`, it raises if it can't find out."""
    with accessing(path):
        try:
            return path.stat() if is_remote(path) else os.stat(path)  # noqa: PTH116  # Takes text.
        except OSError as error:
            if isinstance(error, FileNotFoundError) or error.errno in _LEADS_NOWHERE:
                return None
            raise


def kind_of(path: Path) -> Literal["folder", "file", "other"] | None:
    """What is at a path, if anything is."""
    if (status := status_of(path)) is None:
        return None
    mode = status.st_mode
    return "folder" if stat.S_ISDIR(mode) else "file" if stat.S_ISREG(mode) else "other"


def read_bytes(name: PathLike) -> bytes:
    """Reads a whole file, or raises an `UnreachableError`."""
    with accessing(name):
        return read_remote(name) if is_remote(name) else Path(name).read_bytes()


def read_remote(name: PathLike) -> bytes:
    """Reads a file from a bucket in one request, where opening it would take three."""
    path: Any = as_path(name)
    return path.fs.cat_file(path.path)


def upload(file: Path, to: Any) -> None:
    to.fs.put_file(str(file), to.path)


def move(path: Any, to: Any) -> None:
    """Renames a file or a folder."""
    if not is_remote(path):
        to.parent.mkdir(exist_ok=True)
        path.rename(to)
    elif path.is_dir():
        path.fs.mv(path.path, to.path, recursive=True)
    else:
        path.fs.mv_file(path.path, to.path)


def entries(folder: Any) -> dict[str, bool]:
    """Whether each name in a folder is a folder itself. Raises if that can't be found out."""
    if is_remote(folder):
        return {
            name: entry["type"] == "directory" for name, entry in bucket_listing(folder).items()
        }
    with os.scandir(folder) as listing:
        return {
            entry.name: kind_of(Path(entry)) == "folder" if entry.is_symlink() else entry.is_dir()
            for entry in listing
        }


def bucket_listing(folder: Any) -> dict[str, Any]:
    """What a bucket says of each name in a folder."""
    inside = f"{folder.path.rstrip('/')}/"  # A folder's own placeholder is listed too.
    found = folder.fs.ls(inside, detail=True)
    return {e["name"].removeprefix(inside): e for e in found if e["name"].startswith(inside)}


@contextlib.contextmanager
def plainly_named(path: Path) -> Iterator[Path]:
    """The absolute path or, for libraries that would misread its name, a link to it.

    Orbax takes a path for a glob pattern, and TensorStore and safetensors need it to be UTF-8.
    """
    path = path.resolve()
    if is_remote(path) or not re.search(_MISREAD, path.as_posix()):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="rcjax-") as scratch:
        (link := Path(scratch, "link")).symlink_to(path, path.is_dir())
        yield link


@functools.cache
def _bucket(name: str) -> Any:
    from upath import UPath

    # Other machines and TensorStore write here too.
    bucket = UPath(f"gs://{name}/", use_listings_cache=False)
    try:
        bucket.fs.ls(name, prefix=".rcjax")  # Lists nothing, and fails as any use would.
    except Exception as error:  # gcsfs, its HTTP client and Google's sign-in each have their own.
        raise RcjaxError(
            f"Can't open the bucket gs://{name}. Check its name, and sign in with `gcloud auth "
            f"application-default login`. ({type(error).__name__}: {error})"
        ) from error
    return bucket
