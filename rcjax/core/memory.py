"""Keeps a long job's memory near what it uses.

A command tells glibc to keep all freed memory, which XLA's scratch space needs. Blocks of many
sizes would leave that heap with twice the room that is ever used.
"""

import ctypes
import math
import mmap
import platform

import numpy as np

_LARGE = 2**24  # Bytes.
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty`, but a large array gets pages of its own, which go back once it is freed."""
    if (size := math.prod(shape) * dtype.itemsize) < _LARGE:
        return np.empty(shape, dtype)
    if _GLIBC:
        _GLIBC.malloc_trim(0)  # Gives back the heap's idle pages, to make up for these.
    return np.ndarray(shape, dtype, mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
