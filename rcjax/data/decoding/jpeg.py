"""JPEGs with damaged metadata, without their end marker, or cut short."""

import io
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_END, _SCAN, _PROGRESSIVE = 0xD9, 0xDA, (0xC2, 0xCA)
_FRAMES = (0xC0, 0xC1, 0xC9, *_PROGRESSIVE)
_METADATA = {*range(0xE0, 0xF0), 0xFE}
_PADDING = bytes(64)  # As a stopped download leaves. The decoder would make pixels of it.


def mend(data: bytes) -> tuple[bytes, dict[str, Any]]:
    """The picture alone, and the metadata that may hold its orientation."""
    info: dict[str, Any] = {}
    parts, start = [], 0
    for marker, body, span in _segments(data):
        if body.startswith(b"Exif\0\0"):
            info.setdefault("exif", body)
        elif body.startswith(b"http://ns.adobe.com/xap/1.0/\0"):
            info["xmp"] = body
        tells_the_colours = body.startswith((b"JFIF\0", b"Adobe")) and len(body) >= 12
        if marker in _METADATA and not tells_the_colours:
            parts.append(data[start : span.start])
            start = span.stop
    bare = b"".join([*parts, data[start:]])
    return _with_end_marker(bare), info


def check_is_whole(image: Image.Image, file: BinaryIO) -> None:
    """The decoder accepts a cut file that ends in zeros, or in a marker: then the rest is grey."""
    last_pixel = np.asarray(image.getpixel((image.width - 1, image.height - 1)))
    is_grey = set(last_pixel.flat) <= {127, 128}
    file.seek(-len(_PADDING), io.SEEK_END)
    if is_grey or file.read() == _PADDING:
        file.seek(0)
        data = file.read()
        end = next((span.start for marker, _, span in _segments(data) if marker == _END), None)
        if is_grey or end is None:
            _with_end_marker(data[:end])


def _segments(data: bytes) -> Iterator[tuple[int, bytes, slice]]:
    position = 0
    while found := _MARKER.search(data, position):
        marker, start = found[0][1], found.end()
        position = start + (0 if marker == _END else int.from_bytes(data[start : start + 2]))
        if position > len(data):
            return
        yield marker, data[start + 2 : position], slice(found.start(), position)
        if marker == _END:
            return


def _with_end_marker(data: bytes) -> bytes:
    """Given the marker, the decoder makes up whatever is missing, so nothing may be."""
    if any(marker == _END for marker, _, _ in _segments(data)):
        return data
    data, end = data.removesuffix(b"\xff"), bytes([0xFF, _END])
    if data.endswith(_PADDING):
        data = data.rstrip(b"\0")
    if not _has_every_scan(data):
        raise OSError("image file is truncated")
    # Noise after the last scan is ignored if that is whole, and changes the picture if it is not.
    pixels = _decoded(data + end)
    for noise in np.random.RandomState(0).randint(0, 255, (3, 9, 64), np.uint8):
        restarts = (bytes([0xFF, 0xD0 + i, *row]) for i, row in enumerate(noise[1:]))
        if _decoded(b"".join([data, noise[0].tobytes(), *restarts, end])) != pixels:
            raise OSError("image file is truncated")
    return data + end


def _has_every_scan(data: bytes) -> bool:
    """Whether each coefficient of each component is sent down to its last bit."""
    missing, is_progressive = set(), False
    for marker, body, _ in _segments(data):
        if marker in _FRAMES:
            missing = {(component, i) for component in body[6::3] for i in range(64)}
            is_progressive = marker in _PROGRESSIVE
        elif marker == _SCAN:
            low, high, bits = body[-3:] if is_progressive else (0, 63, 0)
            if not bits & 15:
                missing -= {(c, i) for c in body[1:-3:2] for i in range(low, high + 1)}
    return not missing


def _decoded(data: bytes) -> bytes:
    return JpegImageFile(io.BytesIO(data)).tobytes()
