"""Digests that tell whether data has changed, wherever it is kept.

Workdirs store them, so they must come out the same in every release. They read neither a file's
folder nor its date, and decode nothing, as none of those survives a move to another machine.
"""

import functools
import hashlib
import json
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rcjax.core.paths import as_path, file_sizes, is_remote
from rcjax.core.reaching import patiently
from rcjax.data.dataset import Dataset, Source

_SAMPLED_FILES, _SAMPLED_RECORDS, _SAMPLED_BYTES = 1024, 128, 1 << 17
_THREADS = 8  # A bucket's time goes on waiting.


def source_fingerprint(source: Source) -> str:
    """Covers the classes, and each split's pictures and labels."""
    splits = [split and _digest(_contents(split)) for split in source[2:5]]
    return _digest([json.dumps([source.classes, splits]).encode()])


def files_fingerprint(files: Sequence[str], labels: np.ndarray | None = None) -> str:
    """Covers each file's name, size and label, and the first 128 kB of up to 1,024 of them."""
    return _digest(_of_files(files, labels))


def _contents(dataset: Dataset) -> Iterator[bytes]:
    if dataset.paths is not None:
        yield from _of_files(dataset.paths, dataset.labels)
    elif dataset.record is not None:
        yield str(dataset.size).encode()
        yield from _sampled(dataset.record, dataset.size, _SAMPLED_RECORDS)
    else:  # The pictures are in memory.
        for picture, label in map(dataset.read, range(dataset.size)):
            yield f"{picture.shape} {int(label)}".encode() + picture.tobytes()


def _of_files(files: Sequence[str], labels: np.ndarray | None) -> Iterator[bytes]:
    names = "/".join(map(os.path.basename, files))
    yield unicodedata.normalize("NFC", names).encode(errors="surrogateescape")
    yield b"" if labels is None else np.asarray(labels, "<i8").tobytes()
    sizes = patiently(lambda: file_sizes(files), "the images")
    yield np.array(sizes, "<i8").tobytes()

    def start(index: int) -> bytes:
        """A pipe has no size, and opening it would wait for ever."""
        file = files[index]
        return patiently(functools.partial(_start_of, file), file) if sizes[index] else b""

    yield from _sampled(start, len(files), _SAMPLED_FILES)


def _start_of(file: str) -> bytes:
    path = as_path(file)
    if is_remote(file):
        return path.fs.cat_file(path.path, 0, _SAMPLED_BYTES)  # type: ignore[attr-defined]
    with path.open("rb") as stream:
        return stream.read(_SAMPLED_BYTES)


def _sampled(read: Callable[[int], bytes], size: int, most: int) -> Iterator[bytes]:
    count = min(size, most)
    with ThreadPoolExecutor(_THREADS) as threads:
        indices = (number * size // count for number in range(count))
        yield from threads.map(lambda index: hashlib.sha256(read(index)).digest(), indices)


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()
