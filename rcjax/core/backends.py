"""The one place where a CPU and an accelerator part ways.

What is tuned for a CPU would slow a GPU or a TPU, so the rest of the package asks here, and never
names a backend. A program for an accelerator, and an export, have only XLA's plain forms.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax

T = TypeVar("T")

CPU_SCOPE = "tuned_for_cpu"  # Marks the operations of a CPU's forms, in a profile or a lowering.


class Tuning(NamedTuple):
    """How work is handed to a device.

    Attributes:
      batch: the pictures that are run at once, when all of them need the work.
      chunk: the same when only some do, as in a repair's tries. More would be mostly padding.
      piece_pixels: if it is set, a batch goes through a network this many pixels at a time.
      predict_options, step_options: for the compiler.
      has_spare_cores: whether the model leaves the machine's cores to the loader's processes.
      waits: whether a loop lets each step finish before it queues the next.
    """

    batch: int
    chunk: int
    piece_pixels: int | None = None
    predict_options: dict[str, Any] | None = None
    step_options: dict[str, Any] | None = None
    has_spare_cores: bool = True
    waits: bool = False


_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # Unasked, XLA fills half of AVX-512's.
# This leaves products to Eigen, which is up to a tenth quicker than YNNPACK at a step's sizes.
_EIGEN = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}

_ACCELERATOR = Tuning(batch=128, chunk=32)
_CPU = Tuning(
    batch=16,
    chunk=8,
    piece_pixels=2**17,  # The maps of two photos of 224 px stay in the cache.
    predict_options=_WIDE_VECTORS,
    step_options={**_WIDE_VECTORS, **_EIGEN},
    has_spare_cores=False,
    waits=True,  # Queued steps would hold their inputs in memory, and compete for the same cores.
)


def tuning() -> Tuning:
    return _CPU if jax.default_backend() == "cpu" else _ACCELERATOR


def jit_inference(function: Callable[..., T]) -> Callable[..., T]:
    """`jax.jit`, with the compiler's options that suit a forward pass. It can't be nested."""
    return jax.jit(function, compiler_options=tuning().predict_options)


def paced(results: T) -> T:
    """The results of a loop's step, once it is time to queue the next."""
    return jax.block_until_ready(results) if tuning().waits else results


def by_backend(*arrays: Any, plain: Callable[..., T], cpu: Callable[..., T]) -> T:
    """`plain(*arrays)`, which `cpu` must equal. The choice is made as a program is compiled."""
    return jax.lax.platform_dependent(*arrays, cpu=jax.named_scope(CPU_SCOPE)(cpu), default=plain)


def chunk_length(length: int, most: int) -> int:
    """The largest divisor of `length` that is at most `most`, or else 1."""
    return max(n for n in range(1, max(1, min(most, length)) + 1) if length % n == 0)
