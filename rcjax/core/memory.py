"""Large arrays that don't outstay their use.

A command tells glibc to keep all freed memory, which XLA's scratch space needs. Arrays of many
sizes would leave that heap with twice the room that is ever used.
"""

import ctypes
import math
import mmap
import platform

import numpy as np

_LARGE = 2**24  # Bytes.


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty`, but a large array gets pages of its own, and the heap gives up its idle ones."""
    if (size := math.prod(shape) * dtype.itemsize) < _LARGE:
        return np.empty(shape, dtype)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    return np.ndarray(shape, dtype, mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
