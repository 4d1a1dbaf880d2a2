"""Settings of the whole process. A command makes them, and importing rcjax never does."""

import atexit
import contextlib
import ctypes
import gc
import importlib.util
import os
import platform
from collections.abc import Iterator, Mapping

import platformdirs

# glibc's names for the parameters of `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_LEVEL = "--xla_backend_optimization_level"
_OBJECTS_PER_COLLECTION = 50_000  # Importing and tracing make many, and next to no garbage.


def prepare() -> None:
    """Before JAX is imported, sets the compilation cache and the allocator, unless the user has."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)  # The last collections would visit every object of JAX's.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("rcjax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    has_own_settings = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not has_own_settings and _has_only_cpu():
        _keep_freed_memory()


@contextlib.contextmanager
def environment(settings: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables for a block. That is how flags reach the loader's workers."""
    before = {name: os.environ.pop(name) for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


def settings_without_training() -> dict[str, str]:
    """JAX's environment variables for every other command, less those that the user has set."""
    # JAX would take three quarters of each GPU's memory, which others may be using.
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if _has_only_cpu():
        # Batches overlap in our own threads. In XLA's, their scratch memory fragments the heap.
        settings["JAX_CPU_ENABLE_ASYNC_DISPATCH"] = "false"
    settings = {name: value for name, value in settings.items() if name not in os.environ}
    if _has_only_cpu() and _LEVEL not in (flags := os.getenv("XLA_FLAGS", "")):
        # A higher level takes twice as long to compile, and runs no faster.
        is_file = flags.strip()[:1] not in ("", "-")  # XLA then reads its flags from there.
        settings |= {} if is_file else {"XLA_FLAGS": f"{flags} {_LEVEL}=1".strip()}
    return settings


def _has_only_cpu() -> bool:
    """Tells without asking JAX, which would start its threads before the allocator is set."""
    if platforms := os.getenv("JAX_PLATFORMS"):
        return platforms == "cpu"
    return not any(map(importlib.util.find_spec, ["jax_plugins", "libtpu"]))


def _keep_freed_memory() -> None:
    """XLA allocates a step's scratch memory anew each time, and glibc would fault it all in again.

    That takes a fifth of a ResNet's training step.
    """
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_ARENA_MAX, 1)  # Any other arena would map each large block by itself.
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, -1)
