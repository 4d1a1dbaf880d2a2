"""The one rule for what commands write.

An output replaces only a file that rcjax wrote as the same kind of output. Any other file in its
way is kept under a backup name. An input, or a part of a stored model, is never an output.
"""

import contextlib
import io
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from rcjax.core.errors import RcjaxError
from rcjax.core.formats import Format
from rcjax.core.model_files import model_that_has
from rcjax.core.paths import PathLike, is_remote, move
from rcjax.core.storage import check_writable, replacing

logger = logging.getLogger(__name__)

# Whether an open file is an output of one kind, as any release wrote it. To raise is to say no.
Kind = Callable[[BinaryIO], bool]
Inputs = Mapping[str, Iterable[PathLike]]  # The files that a command reads, by their role.


def text_kind(pattern: str) -> Kind:
    """Text files that a regular expression matches whole."""
    return lambda file: bool(re.fullmatch(pattern, file.read().decode().replace("\r\n", "\n")))


def json_kind(form: Format) -> Kind:
    return lambda file: bool(form.parse(file.read(), "the file"))


def check_output(path: Path, inputs: Inputs) -> None:
    """Refuses a file that can't or mustn't be written. For before the work starts."""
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
def writing(path: Path, kind: Kind) -> Iterator[BinaryIO]:
    """Yields a file to write. Unless `path` is a stream, it changes only if the block succeeds."""
    if _is_stream(path):
        number = _descriptor(path)
        with io.BufferedWriter(_Stream(path if number is None else os.dup(number), "w")) as file:
            yield file
        return
    with replacing(_target(path)) as scratch:
        with scratch.open("wb") as file:
            yield file
        make_way(path, kind)


def write_text(path: Path, text: str, kind: Kind) -> None:
    with writing(path, kind) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_record(path: Path, content: dict[str, Any], form: Format) -> None:
    write_text(path, form.text(content), json_kind(form))


def make_way(path: Path, kind: Kind) -> None:
    """Gives the file at `path` a backup name, unless it is of `kind` or empty."""
    path = _target(path)
    if not path.is_file() or not path.stat().st_size or is_of_kind(path, kind):
        return
    names = (path.with_name(f"{path.name}.backup-{n}") for n in itertools.count(1))
    backup = next(name for name in names if not (name.exists() or name.is_symlink()))
    move(path, backup)
    logger.warning("%s was not an earlier output of this kind, so it is kept as %s.", path, backup)


def is_of_kind(path: Path, kind: Kind) -> bool:
    try:
        with path.open("rb") as file:
            return kind(file)
    except Exception:  # Someone else's file can fail a parser in any way.
        return False


def _target(path: Path) -> Path:
    """A link is written through, and stays a link."""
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
