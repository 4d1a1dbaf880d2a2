"""PNGs with damaged or very large metadata, or with a transparent colour that Pillow misses."""

import contextlib
import io
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngStream

_NEEDED = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_ORIENTED = ("exif", "xmp", "Raw profile type exif", "XML:com.adobe.xmp")


def mend(data: bytes) -> tuple[bytes, dict[str, Any]]:
    """The picture alone, and the metadata that may hold its orientation."""
    info: dict[Any, Any] = {}
    parts, start = [data[:8]], 8
    while start + 8 <= len(data):
        length, kind = int.from_bytes(data[start : start + 4]), data[start + 4 : start + 8]
        chunk, start = data[start : start + length + 12], start + length + 12
        if kind in _NEEDED:
            parts.append(chunk)
        elif kind == b"eXIf" or chunk[8:].partition(b"\0")[0].decode("latin-1") in _ORIENTED:
            with contextlib.suppress(Exception), PngStream(io.BytesIO(chunk[8:])) as stream:
                stream.call(kind, 0, length)
                info |= stream.im_info
    return b"".join(parts), info


def apply_colour_key(image: Any, file: BinaryIO) -> None:
    """Pillow compares the key, in the file's own depth, with pixels that it has made 8-bit."""
    key, packing = image.info.get("transparency"), image.tile[0].args
    if key is not None and packing in ("L;2", "L;4"):
        image.info["transparency"] = key * 255 // (3 if packing == "L;2" else 15)
    elif key is not None and packing == "RGB;16B":
        low: Any = Image.open(file, formats=["PNG"])
        low.tile = [low.tile[0]._replace(args="RGB;16L")]  # Picks the other byte of each sample.
        samples = np.asarray(low) + 256 * np.asarray(image, np.uint16)
        del image.info["transparency"]
        image.paste("white", mask=Image.fromarray((samples == key).all(axis=-1)))
