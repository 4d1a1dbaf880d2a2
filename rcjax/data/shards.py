"""Random access to ArrayRecord files, however many there are.

ArrayRecord's own data source keeps every file open, and ImageNet has more of them than the usual
limit on open files allows.
"""

import bisect
import itertools
import resource
import weakref
from collections.abc import Sequence

from array_record.python.array_record_module import ArrayRecordReader
from tensorflow_datasets.core.utils.shard_utils import FileInstruction

from rcjax.core.errors import accessing

_DESCRIPTORS_IN_A_BUCKET = 3  # For each open file, where a local one takes one.

# The limit is the process's, so all splits share these. Dropping a reader closes its file, once no
# thread is using it.
_readers: dict[str, ArrayRecordReader] = {}


class Shards:
    """The records of several files, as one sequence that any thread may read."""

    def __init__(self, files: Sequence[FileInstruction]) -> None:
        self._files = files
        self._starts = [0, *itertools.accumulate(file.take for file in files)]
        names = [file.filename for file in files]
        _drop(names)  # They may have been replaced since they were opened.
        weakref.finalize(self, _drop, names)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> bytes:
        if not 0 <= index < len(self):
            raise IndexError(index)
        shard = bisect.bisect_right(self._starts, index) - 1
        file = self._files[shard]
        position = file.skip + index - self._starts[shard]
        with accessing(file.filename):
            return _read(file.filename, position)


def _read(name: str, position: int) -> bytes:
    try:
        return (_readers.get(name) or _open(name)).read([position])[0]
    except Exception:
        _readers.clear()  # A reader that failed stays failed, and descriptors may have run out.
        raise


def _open(name: str) -> ArrayRecordReader:
    reader = ArrayRecordReader(name, "readahead_buffer_size:0", file_reader_buffer_size=2**15)
    if not reader.ok():
        reader.close()  # Only this raises the cause.
    room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2 // _descriptors(name)
    _readers[name] = reader
    _drop(list(_readers)[:-room])  # The oldest. In shuffled order, any would do.
    return reader


def _drop(names: Sequence[str]) -> None:
    for name in names:
        _readers.pop(name, None)


def _descriptors(name: str) -> int:
    return _DESCRIPTORS_IN_A_BUCKET if name.startswith("gs://") else 1
