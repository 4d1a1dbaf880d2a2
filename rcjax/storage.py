"""Files that appear whole or not at all, and say which format they are in."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rcjax.errors import RcjaxError
from rcjax.paths import is_remote, upload

FORMAT_VERSION = 1


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path to write, which becomes `path` only if the block succeeds."""
    if path.is_dir():
        raise RcjaxError(f"{path} is a folder. Give the name of a file to write.")
    if is_remote(path):  # An object appears only once its upload is complete.
        with tempfile.TemporaryDirectory() as folder:
            yield (scratch := Path(folder, path.name))
            upload(scratch, path)
        return
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def check_writable(folder: Path) -> None:
    """For before a long job, which would otherwise find out at its end."""
    if is_remote(folder):
        (folder / ".writable").write_bytes(b"")
        (folder / ".writable").unlink()
        return
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise RcjaxError(f"Can't write in {existing}, which is a file or read-only. Give a folder.")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Stores `content` with the current format version."""
    with replacing(path) as scratch:
        text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2)
        scratch.write_text(text + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Reads what `write_json` stored, without the format version."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise RcjaxError(f"{path} is not valid JSON: {error}.") from error
    check_version(path, content.pop("format_version", None) if isinstance(content, dict) else None)
    return content


def check_version(path: Path, version: Any) -> None:
    if not isinstance(version, int):
        raise RcjaxError(f"{path} was not written by rcjax: it has no format_version.")
    if version > FORMAT_VERSION:
        raise RcjaxError(
            f"{path} is in format {version}, and this rcjax reads up to {FORMAT_VERSION}. "
            "Upgrade rcjax."
        )
