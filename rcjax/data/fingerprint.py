"""Digests that tell whether data has changed, wherever it is kept.

Workdirs store them, so they must come out the same in every release. They cover neither a file's
folder nor its date, and decode nothing, as none of those survives a move to another machine.
"""

import contextlib
import hashlib
import json
import os
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from rcjax.core.errors import accessing
from rcjax.core.paths import FileStatus, as_path, file_statuses, is_remote
from rcjax.core.progress import progress_bar
from rcjax.core.storage import replacing
from rcjax.core.threads import map_ahead
from rcjax.data.dataset import Dataset, Source

_SAMPLED_FILES, _SAMPLED_RECORDS, _SAMPLED_BYTES = 1024, 128, 1 << 17
_THREADS = 8  # A bucket's time goes on waiting.
_CACHED_BYTES = 2**26  # Less is quick to read again.
_SETTLED_NS = 3 * 10**9  # Some file systems give edits within two seconds the same date.


def source_fingerprint(source: Source, *, sampled: bool = False) -> str:
    """Covers the classes, and each split's pictures and labels.

    `sampled` gives the digest that older workdirs hold, which reads only some of the pictures.
    """
    splits = [split and _digest(_contents(split, sampled)) for split in source[2:5]]
    return _digest([json.dumps([source.classes, splits]).encode()])


def files_fingerprint(
    files: Sequence[str], labels: np.ndarray | None = None, *, sampled: bool = False
) -> str:
    """Covers each file's name, label and bytes."""
    contents = _of_starts(files) if sampled else [_of_bytes(files)]
    return _digest([*_names_and_labels(files, labels), *contents])


def _contents(dataset: Dataset, sampled: bool) -> Iterator[bytes]:
    if (files := dataset.paths) is not None:
        yield from _names_and_labels(files, dataset.labels)
        yield from _of_starts(files) if sampled else [_of_bytes(files)]
    elif dataset.record is not None:
        yield str(dataset.size).encode()
        records = _sample(dataset.record, dataset.size, _SAMPLED_RECORDS)
        yield from records if sampled else [_of_bytes(dataset.shards)]
    else:  # The pictures are in memory.
        for picture, label in map(dataset.read, range(dataset.size)):
            yield f"{picture.shape} {int(label)}".encode() + picture.tobytes()


def _names_and_labels(files: Sequence[str], labels: np.ndarray | None) -> Iterator[bytes]:
    names = "/".join(map(os.path.basename, files))
    yield unicodedata.normalize("NFC", names).encode(errors="surrogateescape")
    yield b"" if labels is None else np.asarray(labels, "<i8").tobytes()


def _of_bytes(files: Sequence[str]) -> bytes:
    """A large set is read once, and again only when some file's size or dates have changed."""
    now, statuses = time.time_ns(), file_statuses(files)
    key = _digest(ascii(each).encode() for each in zip(files, statuses, strict=True))
    cached = Path(platformdirs.user_cache_dir("rcjax"), "fingerprints", key)
    with contextlib.suppress(OSError):
        return cached.read_bytes()
    sums = map_ahead(lambda pair: _md5(*pair), zip(files, statuses, strict=True), _THREADS)
    digest = _digest(progress_bar(sums, "Checking the data", len(files), delay=2)).encode()
    is_large = sum(status.size for status in statuses) >= _CACHED_BYTES
    if is_large and all(now - status.changed_ns > _SETTLED_NS for status in statuses):
        with contextlib.suppress(OSError):  # The cache only saves time.
            cached.parent.mkdir(parents=True, exist_ok=True)
            with replacing(cached) as scratch:
                scratch.write_bytes(digest)
    return digest


def _md5(file: str, status: FileStatus) -> bytes:
    """MD5, because a bucket lists that of its files, which then needn't be downloaded."""
    if status.md5 or not status.size:  # A pipe has no size, and opening it would wait for ever.
        return status.md5
    with accessing(file), as_path(file).open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).digest()


def _of_starts(files: Sequence[str]) -> Iterator[bytes]:
    sizes = [status.size for status in file_statuses(files)]
    yield np.array(sizes, "<i8").tobytes()
    yield from _sample(
        lambda i: _start_of(files[i]) if sizes[i] else b"", len(files), _SAMPLED_FILES
    )


def _start_of(file: str) -> bytes:
    path: Any = as_path(file)
    with accessing(file):
        if is_remote(file):
            return path.fs.cat_file(path.path, 0, _SAMPLED_BYTES)
        with path.open("rb") as stream:
            return stream.read(_SAMPLED_BYTES)


def _sample(read: Callable[[int], bytes], size: int, most: int) -> Iterator[bytes]:
    count = min(size, most)
    indices = (number * size // count for number in range(count))
    return map_ahead(lambda index: hashlib.sha256(read(index)).digest(), indices, _THREADS)


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()
