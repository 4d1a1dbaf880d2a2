"""Tells a damaged file from one that can't be reached, and reads .npz files in that way."""

import errno
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from rcjax.core.errors import RcjaxError, accessing


def is_damage(error: Exception) -> bool:
    """Whether a decoder's error is about the data, and not about the machine that it runs on."""
    # Seeking to a damaged offset gives EINVAL.
    is_system_error = getattr(error, "errno", None) not in (None, errno.EINVAL)
    return not (is_system_error or isinstance(error, MemoryError | ImportError))


def read_arrays(
    path: Path, wanted: Callable[[list[str]], list[str]], damaged: Callable[[str], str]
) -> dict[str, np.ndarray]:
    """The arrays of an .npz file that `wanted` picks. `damaged` turns a cause into the message."""
    with accessing(path), path.open("rb") as file:
        try:
            if not zipfile.is_zipfile(file):
                raise RcjaxError("it is not an .npz archive; write it with numpy.savez")
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in wanted(archive.files)}
        except Exception as error:  # The zip, its codecs and NumPy each have their own.
            if not is_damage(error):
                raise
            raise RcjaxError(damaged(str(error).rstrip("."))) from error
