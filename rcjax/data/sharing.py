"""Splits a list of files between the processes of a job, and joins their results in order."""

import collections
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flax.serialization import msgpack_restore, msgpack_serialize

from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.data.streaming import SkippedImages

_ROWS = 32  # That each process sends at a time. A segmenter's are megabytes each.

Result = tuple[int, dict[str, Any]]  # A file's place in the list, and arrays by name.


def own_places(paths: Sequence[str], model: str) -> range:
    """The places of this process's files. All processes must have the same list and `model`."""
    digest = hashlib.sha256(ascii([model, *paths]).encode()).hexdigest()
    if len(set(parallel.gather(digest))) > 1:
        raise RcjaxError(
            "The processes of this job see different images or models. Give them all the same "
            "command, on a shared disk or a bucket."
        )
    return range(parallel.process_index(), len(paths), parallel.process_count())


def merged(results: Iterable[Result], total: int, skipped: SkippedImages) -> Iterator[Result]:
    """Gives every process all the results, and at the end the names that any of them skipped."""
    span, waiting = _ROWS * parallel.process_count(), collections.deque[Result]()
    results = iter(results)
    for end in range(span, total + span, span):
        # A broken file has no result, so a round is known by its places and not by its length.
        waiting.extend(itertools.islice(results, _ROWS - len(waiting)))
        own = [list(waiting.popleft()) for place, _ in list(waiting) if place < end]
        parts = map(msgpack_restore, parallel.gather_bytes(msgpack_serialize(own)))
        yield from sorted(map(tuple, itertools.chain.from_iterable(parts)))
    skipped.restore(skipped.names_in_all_processes())
