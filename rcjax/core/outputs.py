"""The one rule for what commands write.

An output replaces only an unedited output of the same kind. Any other file in its way is kept
under a backup name. An input, or a part of a stored model, is never an output.

For each output, the user's cache holds an empty file, named after a digest of the output's kind,
name and content. A file without such a receipt counts as the user's.
"""

import contextlib
import hashlib
import io
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

from rcjax.core.errors import RcjaxError
from rcjax.core.formats import Format
from rcjax.core.model_files import model_that_has
from rcjax.core.paths import PathLike, is_remote, move
from rcjax.core.storage import check_writable, replacing, sync

logger = logging.getLogger(__name__)

Inputs = Mapping[str, Iterable[PathLike]]  # The files that a command reads, by their role.


def check_output(path: Path, inputs: Inputs) -> None:
    """Refuses, before the work starts, a file that can't or mustn't be written."""
    if _is_stream(path):
        return
    if path.is_dir():
        raise RcjaxError(f"{path} is a folder. Give the name of a file to write.")
    check_outside_models(path)
    target = _target(path)
    for role, names in inputs.items() if target.exists() else ():
        if same := [name for name in names if _is_same(name, target)]:
            raise RcjaxError(f"Writing {path} would overwrite {role} {same[0]}, which is an input.")
    check_writable(target.parent)


def check_outside_models(path: Path) -> None:
    if model := model_that_has(path):
        raise RcjaxError(f"{path} is part of the stored model {model}. Write somewhere else.")


@contextlib.contextmanager
def writing(path: Path, kind: str) -> Iterator[BinaryIO]:
    """Yields a file to write. Unless `path` is a stream, it changes only if the block succeeds.

    `kind` is any text that an ordinary rerun would give again, such as the command's name.
    """
    if _is_stream(path):
        number = _descriptor(path)
        raw = _Stream(path if number is None else os.dup(number), "w")
        with io.BufferedWriter(raw) as file:
            yield file
        return
    with replacing(target := _target(path)) as scratch:
        with scratch.open("wb") as file:
            yield file
        sync(scratch)  # Before anything is moved.
        _make_way(target, scratch, kind)


def write_together(texts: Mapping[Path, str], kind: str) -> None:
    """Writes files that belong together. No stop leaves a new one beside an old one."""
    contents = {path: text.encode(errors="backslashreplace") for path, text in texts.items()}
    scratches = {}
    with contextlib.ExitStack() as stack:
        for path, content in contents.items():
            if _is_stream(path):
                stack.enter_context(writing(path, kind)).write(content)
                continue
            scratch = scratches[_target(path)] = stack.enter_context(replacing(_target(path)))
            scratch.write_bytes(content)
            sync(scratch)
        for target, scratch in scratches.items():
            _make_way(target, scratch, kind)
        for target in list(scratches)[:-1]:  # The last is the first to be replaced.
            target.unlink(missing_ok=True)


def write_record(path: Path, content: Mapping[str, Any], form: Format) -> None:
    write_together({path: form.text(content)}, "record")


def back_up(path: Path) -> None:
    """Gives what is at `path` a backup name, unless it is an empty file."""
    path = _target(path)
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    names = (path.with_name(f"{path.name}.backup-{n}") for n in itertools.count(1))
    backup = next(name for name in names if not (name.exists() or name.is_symlink()))
    move(path, backup)
    logger.warning(
        "%s was edited, or is not known as an earlier output of this kind, so it is kept as %s.",
        *(path, backup),
    )


def digest_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _make_way(path: Path, new: Path, kind: str) -> None:
    """Writes a receipt for the new file, and backs up the old one unless it has a receipt."""
    receipt = _receipt(kind, path.name, new)
    with contextlib.suppress(OSError):  # Without it, the next run only makes a needless backup.
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()
    try:
        earlier = _receipt(kind, path.name, path)
        is_ours = earlier == receipt or earlier.exists()
    except OSError:
        is_ours = False
    if not is_ours:
        back_up(path)


def _receipt(kind: str, name: str, file: Path) -> Path:
    """A receipt covers a file's name but not its folder, so a moved output is still rcjax's."""
    key = hashlib.sha256(os.fsencode(f"{kind}\0{name}\0{digest_of(file)}")).hexdigest()
    return Path(platformdirs.user_cache_dir("rcjax"), "written", key)


def _target(path: Path) -> Path:
    """The file to replace. A link is written through, and stays a link."""
    if is_remote(path) or not path.is_symlink():
        return path
    target = Path(os.path.realpath(path))
    if target.is_symlink():
        raise RcjaxError(f"{path} is a link that leads back to itself. Remove it.")
    return target


def _is_same(name: PathLike, path: Path) -> bool:
    if is_remote(name) or is_remote(path):
        return str(name) == str(path)
    return os.path.exists(name) and path.samefile(name)  # noqa: PTH110


def _is_stream(path: Path) -> bool:
    """A pipe, a device, or a descriptor that the shell has opened, even on a file."""
    if is_remote(path):
        return False
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or _descriptor(path) is not None


def _descriptor(path: Path) -> int | None:
    """The number behind a name such as /dev/stdout or /dev/fd/3."""
    for _ in range(8):
        if os.path.realpath(path.parent) == os.path.realpath("/dev/fd") and path.name.isdecimal():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


class _Stream(io.FileIO):
    """Never seeks, as a file that the shell appends to would only pretend to."""

    def seekable(self) -> bool:
        return False
