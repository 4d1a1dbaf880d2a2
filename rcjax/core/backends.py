"""The one place where a CPU and an accelerator part ways.

What is tuned for a CPU would slow a GPU or a TPU, so the rest of the package asks here, and never
names a backend. A program for an accelerator, and an export, have only XLA's plain forms.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax

from rcjax.core.threads import cores

T = TypeVar("T")

CPU_SCOPE = "tuned_for_cpu"  # Marks the operations of a CPU's forms, in a profile or a lowering.
# For `jit`. Optimising a random generator for each layer would take far longer than running it.
RUN_ONCE: dict[str, Any] = {"compiler_options": {"xla_backend_optimization_level": 0}}


class Tuning(NamedTuple):
    """How work is handed to a device.

    Attributes:
      batch: the most pictures that are run at once.
      chunk: the most pictures when only some need the work. More would be mostly padding.
      piece_pixels: a batch goes through a network at most this many pixels at a time.
      has_spare_cores: whether the model leaves the machine's cores to the loader's processes.
      prefers_onnx_runtime: whether that runs an imported graph, even one that JAX could.
    """

    batch: int
    chunk: int
    piece_pixels: int
    has_spare_cores: bool
    prefers_onnx_runtime: bool


_ACCELERATOR = Tuning(
    batch=128, chunk=32, piece_pixels=2**24, has_spare_cores=True, prefers_onnx_runtime=False
)
_CPU = Tuning(
    batch=16,
    chunk=8,
    piece_pixels=2**16 * max(2, cores()),  # A picture for each core's cache.
    has_spare_cores=False,
    prefers_onnx_runtime=True,
)


def tuning() -> Tuning:
    """The sizes that suit the default device."""
    return _CPU if jax.default_backend() == "cpu" else _ACCELERATOR


def by_backend(*arrays: Any, plain: Callable[..., T], cpu: Callable[..., T]) -> T:
    """`plain(*arrays)`, which `cpu` must equal. The choice is made as a program is compiled."""
    return jax.lax.platform_dependent(*arrays, cpu=jax.named_scope(CPU_SCOPE)(cpu), default=plain)


def gpu_number() -> int | None:
    """CUDA's number for the default device, or None if that is no GPU."""
    return jax.local_devices()[0].local_hardware_id if jax.default_backend() == "gpu" else None
