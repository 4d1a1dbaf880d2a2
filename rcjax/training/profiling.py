"""A trace of a few training steps."""

import itertools
import logging
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TypeVar

import jax

from rcjax.core.storage import replacing

logger = logging.getLogger(__name__)

T = TypeVar("T")

_WARM_UP, _TRACED = 2, 10


def traced(batches: Iterator[T], workdir: Path) -> Generator[T, None, None]:
    """Passes the batches on, and traces what is done with the ten that follow the compilation."""
    yield from itertools.islice(batches, _WARM_UP)
    with tempfile.TemporaryDirectory() as scratch:  # The profiler can't write to a bucket.
        with jax.profiler.trace(scratch, create_perfetto_trace=True):
            yield from itertools.islice(batches, _TRACED)
        for file in Path(scratch).glob("plugins/profile/*/*"):
            with replacing(workdir / "tensorboard" / str(file.relative_to(scratch))) as copy:
                copy.write_bytes(file.read_bytes())
    logger.info("The trace is in %s.", workdir / "tensorboard/plugins/profile")
    yield from batches
