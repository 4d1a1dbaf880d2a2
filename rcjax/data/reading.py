"""Hands files to a decoder, so that a failed read is never taken for damage."""

import contextlib
import io
import os
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from rcjax.core.errors import RcjaxError
from rcjax.core.reaching import patiently


class _Watched(io.RawIOBase):
    """Remembers a failed read. Wild offsets and lengths never get as far as the system."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0
        self.failure: Exception | None = None
        file.seek(0)
        file.read(1)  # Some devices fail here, and claim to be empty.
        file.seek(0, os.SEEK_END)
        self._size = file.tell()

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError("it points outside itself")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        if (left := self._size - self._position) <= 0:
            return b""
        try:
            self._file.seek(self._position)
            data = self._file.read(left if size is None or size < 0 else min(size, left))
        except Exception as error:
            self.failure = error
            raise
        self._position += len(data)
        return data


@contextlib.contextmanager
def watched(file: BinaryIO) -> Iterator[BinaryIO]:
    """A view of a file. If a read fails, that error is raised, whatever a decoder made of it."""
    view: Any = _Watched(file)
    try:
        yield view
    finally:
        if view.failure:
            raise view.failure


def is_damage(error: Exception) -> bool:
    """Whether a decoder's error is about the data, and not about the machine that it runs on."""
    return not (isinstance(error, MemoryError | ImportError) or getattr(error, "errno", None))


def read_arrays(
    path: Path, wanted: Callable[[list[str]], list[str]], damaged: Callable[[str], str]
) -> dict[str, np.ndarray]:
    """The arrays of an .npz file that `wanted` picks. `damaged` turns a cause into the message."""

    def read() -> dict[str, np.ndarray]:
        with path.open("rb") as opened, watched(opened) as file:
            try:
                if not zipfile.is_zipfile(file):
                    raise RcjaxError("it is not an .npz archive; write it with numpy.savez")
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                    return {name: np.asarray(archive[name]) for name in wanted(archive.files)}
            except Exception as error:  # The zip, its codecs and NumPy each have their own.
                if not is_damage(error):
                    raise
                raise RcjaxError(damaged(str(error).rstrip("."))) from error

    return patiently(read, path)
