"""The one loop that runs a compiled function over many examples, and the sizes that it uses."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from rcjax.core import parallel
from rcjax.core.backends import tuning
from rcjax.core.sizes import Size
from rcjax.core.threads import map_ahead
from rcjax.core.trees import count, rows, stacked, take_rows

T = TypeVar("T")

_MAX_BATCH_PIXELS = 2**24
IN_FLIGHT = 2  # One batch at a time leaves a quarter of two CPU cores idle.


def batch_size(size: Size) -> int:
    """How many pictures of this size to run at once: fewer than usual if they are huge."""
    return min(tuning().batch, _fitting(_MAX_BATCH_PIXELS, size))


def chunk_size(size: Size) -> int:
    """How many to run at once when only some of a batch need the work. It divides the batch."""
    return min(tuning().chunk, _fitting(tuning().piece_pixels, size))


def _fitting(pixels: int, size: Size) -> int:
    """How many pictures fit in so many pixels, rounded down to a power of two."""
    return 2 ** int(math.log2(max(1, pixels / size.area)))


def piece_size(batch: int, size: Size) -> int:
    """How many of a batch's pictures go through a network at once, so that their maps fit."""
    return math.gcd(batch, _fitting(tuning().piece_pixels, size))


def in_batches(
    function: Any,
    constants: Sequence[Any],
    examples: Iterable[tuple[T, Any]],
    size: int | None = None,
) -> Iterator[tuple[T, Any]]:
    """Streams the result for each example, in order, with the example's key.

    Every device of this process gets a batch at a time, and runs it as one device alone would. So
    the results don't depend on their number. A single example is run by itself.

    Args:
      function: from (*constants, batch, mask) to a pytree with a row for each example.
        The last batch is padded to the one shape, and `mask` is false for the padding.
      constants: pytrees that every batch shares.
      examples: pairs of a key and a pytree of arrays.
      size: the examples in each device's batch. The default suits the device.
    """
    size, devices, is_jitted = size or tuning().batch, 1, hasattr(function, "lower")
    first = list(itertools.islice(examples := iter(examples), size + 1))
    if len(first) == 1:
        size = 1
    elif len(first) > size and is_jitted:
        devices = parallel.local_device_count()
    program = parallel.on_each_device(function, len(constants)) if devices > 1 else function
    constants = parallel.replicate(constants) if devices > 1 else jax.device_put(constants)
    compiled, size = None, devices * size

    def prepare(group: list[tuple[T, Any]]) -> tuple[Sequence[T], Any]:
        nonlocal compiled
        keys, arrays = zip(*group, strict=True)
        inputs = stacked(arrays + arrays[:1] * (size - len(keys))), np.arange(size) < len(keys)
        # On this thread, because it alone has the caller's JAX settings.
        if not compiled and is_jitted:
            compiled = program.lower(*constants, *inputs).compile()
        return keys, functools.partial(compiled or program, *constants, *inputs)

    def run(job: tuple[Sequence[T], Any]) -> list[tuple[T, Any]]:
        results = jax.device_get(job[1]())
        return [(key, rows(results, row)) for row, key in enumerate(job[0])]

    jobs = map(prepare, in_lists(itertools.chain(first, examples), size))
    for results in map_ahead(run, jobs, IN_FLIGHT):
        yield from results


def over_rows(
    function: Any, constants: Sequence[Any], tree: Any, size: int | None = None, spare: Any = None
) -> Any:
    """`in_batches`, for examples that are already in memory as the rows of a pytree.

    The result may take the place of a `spare` array, which can be the examples' own.
    """
    examples = ((row, rows(tree, row)) for row in range(count(tree)))
    results = in_batches(function, constants, examples, size)
    return take_rows((result for _, result in results), count(tree), spare)


def minibatches(tree: T, size: int, total: int = 0) -> Iterator[T]:
    """Batches of a pytree's rows, `total` in all or each once. They wrap round, so each is full."""
    for start in range(0, total or count(tree), size):
        yield rows(tree, np.arange(start, start + size) % count(tree))


def in_lists(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Consecutive items in lists of `size`. The last may be shorter."""
    iterator = iter(items)
    return iter(lambda: list(itertools.islice(iterator, size)), [])
