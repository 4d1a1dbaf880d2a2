"""Random access to ArrayRecord files, however many there are.

ArrayRecord's own data source keeps every file open, and ImageNet has more of them than the usual
limit on open files allows.
"""

import bisect
import functools
import itertools
import resource
import weakref
from collections.abc import Callable, Sequence

from array_record.python.array_record_module import ArrayRecordReader
from tensorflow_datasets.core.utils.shard_utils import FileInstruction

from rcjax.core.errors import accessing
from rcjax.core.paths import is_remote


class Shards:
    """The records of several files, as one sequence that any thread may read."""

    def __init__(self, files: Sequence[FileInstruction]) -> None:
        self._files = files
        self._starts = [0, *itertools.accumulate(file.take for file in files)]
        _readers.cache_clear()  # The files may have been replaced since they were opened.
        weakref.finalize(self, _readers.cache_clear)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> bytes:
        shard = bisect.bisect_right(self._starts, index) - 1
        file = self._files[shard]
        with accessing(name := file.filename):
            reader = _readers(is_remote(name))(name)
            return reader.read([file.skip + index - self._starts[shard]])[0]


@functools.cache
def _readers(in_bucket: bool) -> Callable[[str], ArrayRecordReader]:
    """Keeps files open within half of the process's limit. One in a bucket counts as three."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
    return functools.lru_cache(descriptors // 3 if in_bucket else descriptors)(_open)


def _open(name: str) -> ArrayRecordReader:
    reader = ArrayRecordReader(name, "readahead_buffer_size:0", file_reader_buffer_size=2**15)
    if not reader.ok():
        reader.close()  # Only this raises the cause.
    return reader
