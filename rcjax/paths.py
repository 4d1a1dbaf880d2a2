"""Paths on a disk or in a Cloud Storage bucket, behind one interface."""

import functools
import os
import re
from pathlib import Path
from typing import Any

from rcjax.errors import RcjaxError

PathLike = str | os.PathLike[str]


def as_path(name: PathLike) -> Path:
    """Expands "~". For gs://, gives a stand-in with the methods of a `Path`, but no `fspath`."""
    text = str(name)
    if not (url := re.match(r"([a-z][a-z0-9]+)://([^/]*)", text)):
        return Path(os.path.expanduser(name))  # noqa: PTH111  # Path's raises on "~draft.jpg".
    if url[1] != "gs" or not url[2]:
        raise RcjaxError(f"Can't use {text}. Give a local path, or gs://BUCKET/PATH.")
    return _bucket(url[2]) / text[url.end() :].strip("/")


def is_remote(path: PathLike) -> bool:
    return str(path).startswith("gs://")


def is_readable(path: Path) -> bool:
    return path.exists() if is_remote(path) else os.access(path, os.R_OK)


def read_remote(name: PathLike) -> bytes:
    """In one request, where opening the file would take three."""
    path: Any = as_path(name)
    return path.fs.cat_file(path.path)


def upload(file: Path, to: Any) -> None:
    to.fs.put_file(str(file), to.path)


def move_folder(folder: Any, to: Any) -> None:
    if is_remote(folder):
        folder.fs.mv(folder.path, to.path, recursive=True)
    else:
        to.parent.mkdir(exist_ok=True)
        folder.rename(to)


def entries(folder: Any) -> dict[str, bool]:
    """Whether each name in a folder is a folder itself."""
    if is_remote(folder):
        inside = f"{folder.path.rstrip('/')}/"  # A folder's own placeholder is listed too.
        found = [e for e in folder.fs.ls(inside, detail=True) if e["name"].startswith(inside)]
        return {e["name"].removeprefix(inside): e["type"] == "directory" for e in found}
    with os.scandir(folder) as listing:
        # Unlike entry.is_dir(), this doesn't raise on a link to itself.
        return {entry.name: os.path.isdir(entry) for entry in listing}  # noqa: PTH112


@functools.cache
def _bucket(name: str) -> Any:
    import fsspec
    from upath import UPath

    # Other hosts and TensorStore write here too. Orbax reads this setting as well.
    for protocol in ("gs", "gcs"):
        fsspec.config.conf.setdefault(protocol, {}).setdefault("use_listings_cache", False)
    bucket = UPath(f"gs://{name}/")
    try:
        bucket.fs.ls(name, prefix=".rcjax")  # Lists nothing, and fails as any use would.
    except Exception as error:  # gcsfs, its HTTP client and Google's sign-in each have their own.
        raise RcjaxError(
            f"Can't open the bucket gs://{name}. Check its name, and sign in with `gcloud auth "
            f"application-default login`. ({type(error).__name__}: {error})"
        ) from error
    return bucket
