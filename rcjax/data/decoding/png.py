"""Sound PNGs that Pillow would refuse or misread."""

from PIL.PngImagePlugin import PngImageFile

from rcjax.core.errors import RcjaxError

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_METADATA = (b"iCCP", b"tEXt", b"zTXt", b"iTXt")
_MAY_HOLD_ORIENTATION = (b"exif\0", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")


def without_metadata(data: bytes) -> bytes:
    """Drops the colour profile and the text, as Pillow refuses a file with a megabyte of either."""
    chunks, start, kind = [SIGNATURE], len(SIGNATURE), b""
    while start < len(data) and kind != b"IEND":
        end = start + 12 + int.from_bytes(data[start : start + 4])
        kind = data[start + 4 : start + 8]
        if kind not in _METADATA or data.startswith(_MAY_HOLD_ORIENTATION, start + 8):
            chunks.append(data[start:end])
        start = end
    return b"".join(chunks)


def scale_colour_key(image: PngImageFile) -> None:
    """Pillow compares the transparent colour, at the file's depth, with pixels made 8-bit."""
    if "transparency" not in image.info:
        return
    if (packing := image.tile[0].args) == "RGB;16B":
        raise RcjaxError("it marks a 16-bit colour as transparent; save it with an alpha channel")
    if packing in ("L;2", "L;4"):
        image.info["transparency"] *= 255 // (3 if packing == "L;2" else 15)
