"""Digests that tell whether data has changed, wherever it is kept.

Workdirs store them, so they must come out the same in every release. They cover neither a file's
folder nor its date, and decode nothing, as none of those survives a move to another machine.
"""

import base64
import contextlib
import functools
import hashlib
import json
import os
import time
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from rcjax.core.errors import accessing
from rcjax.core.paths import as_path, bucket_listing, is_remote, status_of
from rcjax.core.progress import progress_bar
from rcjax.core.storage import replacing
from rcjax.core.threads import map_ahead
from rcjax.data.dataset import Dataset, Source

_THREADS = 8  # A bucket's time goes on waiting.
_CACHED_BYTES = 2**26  # Less is quick to read again.
_SETTLED_NS = 3 * 10**9  # Some file systems give edits within two seconds the same date.


class _File(NamedTuple):
    """What is known of a file without reading it. Only a bucket knows an MD5, and not always."""

    name: str
    size: int = 0
    version: int = 0
    changed_ns: int = 0
    md5: bytes = b""


def source_fingerprint(source: Source) -> str:
    """Covers the classes, and each split's pictures and labels."""
    splits = (source.train, source.validation, source.test)
    digests = [split and _digest(_contents(split)) for split in splits]
    return _digest([json.dumps([source.classes, digests]).encode()])


def files_fingerprint(files: Sequence[str], labels: np.ndarray | None = None) -> str:
    """Covers each file's name, label and bytes."""
    return _digest(_of_files(files, labels))


def _contents(dataset: Dataset) -> Iterator[bytes]:
    if dataset.paths is not None:
        yield from _of_files(dataset.paths, dataset.labels)
    elif dataset.shards:
        yield from (str(dataset.size).encode(), _of_bytes(dataset.shards))
    else:  # The pictures are in memory.
        for picture, label in map(dataset.read, range(dataset.size)):
            yield f"{picture.shape} {int(label)}".encode() + picture.tobytes()


def _of_files(files: Sequence[str], labels: np.ndarray | None) -> Iterator[bytes]:
    names = "/".join(map(os.path.basename, files))
    yield unicodedata.normalize("NFC", names).encode(errors="surrogateescape")
    yield b"" if labels is None else np.asarray(labels, "<i8").tobytes()
    yield _of_bytes(files)


def _of_bytes(names: Sequence[str]) -> bytes:
    """A large set is read once, and again only when some file's size or dates have changed."""
    now, files = time.time_ns(), list(_describe(names))
    key = _digest(ascii(file).encode() for file in files)
    cached = Path(platformdirs.user_cache_dir("rcjax"), "fingerprints", key)
    with contextlib.suppress(OSError):
        return cached.read_bytes()
    sums = map_ahead(_md5, files, _THREADS)
    bar = progress_bar(sums, "Checking the data", len(files), share=0, delay=2, leave=False)
    digest = _digest(bar).encode()
    is_large = sum(file.size for file in files) >= _CACHED_BYTES
    if is_large and all(now - file.changed_ns > _SETTLED_NS for file in files):
        with contextlib.suppress(OSError), replacing(cached) as scratch:  # It only saves time.
            scratch.write_bytes(digest)
    return digest


def _describe(names: Sequence[str]) -> Iterator[_File]:
    listing = functools.cache(lambda folder: bucket_listing(as_path(folder)))
    for name in names:
        if is_remote(name):
            with accessing(name):
                entry = listing(name.rpartition("/")[0])[name.rpartition("/")[2]]
            md5 = base64.b64decode(entry.get("md5Hash", ""))
            yield _File(name, entry["size"], int(entry["generation"]), md5=md5)
        elif found := status_of(name):
            # A copy may keep an old mtime, and on some file systems the ctime is that of creation.
            changed_ns = max(found.st_mtime_ns, found.st_ctime_ns)
            yield _File(name, found.st_size, found.st_ino, changed_ns)
        else:
            yield _File(name)


def _md5(file: _File) -> bytes:
    """MD5, because a bucket lists that of its files, which then needn't be downloaded."""
    if file.md5 or not file.size:  # A pipe has no size, and opening it would wait for ever.
        return file.md5 if file.size else b""
    with accessing(file.name), as_path(file.name).open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).digest()


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()
