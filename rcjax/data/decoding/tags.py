"""The directory of tags that a TIFF file and an EXIF block both start with.

Pillow gives up at the first damaged tag, and so loses the sound ones after it.
"""

import struct
from collections.abc import Container
from typing import BinaryIO, Literal

import numpy as np

Tags = dict[int, np.ndarray]

_TEXT, _LONG, _RATIONAL, _BYTES = 2, 4, 5, 7
_TYPES = {
    **{1: "u1", 2: "u1", 3: "u2", 4: "u4", 5: "(2,)u4", 6: "i1", 7: "u1"},
    **{8: "i2", 9: "i4", 10: "(2,)i4", 11: "f4", 12: "f8", 16: "u8"},
}


def byte_order(data: bytes) -> Literal["<", ">"]:
    return "<" if data.startswith(b"II") else ">"


def read_tags(file: BinaryIO, wanted: Container[int]) -> Tags:
    """The values of the wanted tags that are sound."""
    file.seek(0)
    header = file.read(16)
    order, big = byte_order(header), b"+" in header[2:4]
    word, width = (f"{order}Q", 8) if big else (f"{order}I", 4)
    file.seek(*struct.unpack_from(word, header, width))
    (count,) = (
        struct.unpack(word, file.read(8)) if big else struct.unpack(f"{order}H", file.read(2))
    )
    entry = struct.Struct(f"{order}HH{word[1]}{width}s")
    table, tags = file.read(min(count, 2**16) * entry.size), {}
    for tag, kind, length, value in entry.iter_unpack(
        table[: len(table) // entry.size * entry.size]
    ):
        if tag in wanted and kind in _TYPES and length:
            dtype = np.dtype(_TYPES[kind]).newbyteorder(order)
            if length * dtype.itemsize > width:
                file.seek(*struct.unpack(word, value))
                value = file.read(length * dtype.itemsize)
            if len(value) >= length * dtype.itemsize:
                values = np.frombuffer(value, dtype, length)
                tags[tag] = values - np.uint8(ord("0")) if kind == _TEXT else values
    return tags


def first(tags: Tags, tag: int, default: int) -> int:
    if tag not in tags:
        return default
    value = tags[tag][0]
    return int(value[0] // max(value[1], 1) if value.ndim else value)


def with_tags(data: bytes, tags: Tags) -> bytes:
    """A TIFF file whose only directory is `tags`."""
    order, start = byte_order(data), len(data) + len(data) % 2
    entries, values = b"", b""
    for tag, array in sorted(tags.items()):
        kind = (
            _RATIONAL
            if array.ndim == 2
            else _BYTES
            if array[1:].size and array.itemsize == 1
            else _LONG
        )
        value = array.astype("u1" if kind == _BYTES else f"{order}u4").tobytes()
        if len(value) > 4:
            value, values = struct.pack(f"{order}I", start + len(values)), values + value
        entries += struct.pack(f"{order}HHI4s", tag, kind, len(array), value)
    header = data[:2] + struct.pack(f"{order}HI", 42, start + len(values))
    directory = struct.pack(f"{order}H", len(tags)) + entries + bytes(4)
    return b"".join([header, memoryview(data)[8:], bytes(len(data) % 2), values, directory])
