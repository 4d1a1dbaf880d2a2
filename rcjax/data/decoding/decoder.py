"""Decodes with Pillow and, where that fails, once more without the file's metadata."""

import contextlib
import io
import re
from typing import Any, BinaryIO

import pillow_heif
from PIL import Image, JpegImagePlugin, TiffImagePlugin, UnidentifiedImageError

from rcjax.core.errors import RcjaxError
from rcjax.data.decoding import jpeg, png, tiff
from rcjax.data.decoding.colour import to_rgb
from rcjax.data.decoding.orientation import Stored, orientation_of
from rcjax.data.decoding.scale import Scale, scaled_while_decoding
from rcjax.data.reading import is_damage

_MAX_PIXELS = 200_000_000
_MAX_SIDE = 2**24  # Pillow reports a longer row as a lack of memory.
# A phone's photos are opened directly. `Image.open` would refuse the largest of them, and knows no
# HEIC, unless settings were changed for the whole program.
_OPENERS: dict[bytes, Any] = {
    rb"\xff\xd8\xff": JpegImagePlugin.jpeg_factory,
    rb"....ftyp(he|m[is]f1)": pillow_heif.HeifImageFile,
}

# Pillow would load each plugin on first use, and drop it for good if no descriptor were free.
Image.preinit()
Image.init()


def decode(file: BinaryIO, scale: Scale | None = None) -> Stored:
    """Each of Pillow's decoders reports damage in its own way, so this may raise anything."""
    try:
        return _decode(file, {}, scale)
    except (RcjaxError, Image.DecompressionBombError):
        raise
    except Exception as error:
        if is_damage(error) and (stored := _decode_mended(file, scale)):
            return stored
        raise


def from_pil(image: Image.Image) -> Stored:
    image.load()
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        image = tiff.unscrambled(image)
    return Stored(to_rgb(image), orientation_of(image))


def _open(file: BinaryIO) -> Any:
    file.seek(0)
    start = file.read(12)
    for signature, opener in _OPENERS.items():
        if re.match(signature, start, re.DOTALL):
            file.seek(0)
            with contextlib.suppress(SyntaxError):  # Pillow's word for "not my format".
                return opener(file)
    return Image.open(file)


def _decode(file: BinaryIO, info: dict[str, Any], scale: Scale | None) -> Stored:
    with _open(file) as image:
        _check_size(*image.size)
        image.info.update(info)
        if image.format == "TIFF" and tiff.is_misread(image, file):
            raise UnidentifiedImageError
        if image.format == "PNG" and image.tile:
            png.apply_colour_key(image, file)
        scaled = scale and scaled_while_decoding(image, scale)
        if image.format in ("JPEG", "MPO"):
            jpeg.check_is_whole(image, file)
        return Stored(to_rgb(scaled), orientation_of(image)) if scaled else from_pil(image)


def _decode_mended(file: BinaryIO, scale: Scale | None) -> Stored | None:
    file.seek(0)
    start = file.read(12)
    try:
        if start.startswith(tuple(TiffImagePlugin.PREFIXES)):
            _check_size(*tiff.size(file))
            file.seek(0)
            return Stored(tiff.decode(file.read()))
        for signature, mend in _MENDERS.items():
            if re.match(signature, start, re.DOTALL):
                data, info = mend(start + file.read())
                return _decode(io.BytesIO(data), info, scale)
    except Exception as error:  # Of two reports of damage, the one on the real file is the better.
        if isinstance(error, RcjaxError | Image.DecompressionBombError) or not is_damage(error):
            raise
    return None


def _check_size(width: int, height: int) -> None:
    if width * height > _MAX_PIXELS or max(width, height) > _MAX_SIDE:
        raise RcjaxError("it is over the limit of 200 megapixels; shrink it")


def _mend_webp(data: bytes) -> tuple[bytes, dict[str, Any]]:
    body, info, start = b"WEBP", {}, 12
    while start + 8 <= len(data):
        length = int.from_bytes(data[start + 4 : start + 8], "little")
        chunk = data[start : start + 8 + length + length % 2]
        start += len(chunk)
        if chunk.startswith((b"VP8", b"ALPH", b"ANIM", b"ANMF")):
            body += chunk
        elif chunk.startswith((b"EXIF", b"XMP ")):
            info[chunk[:4].decode().strip().lower()] = chunk[8:]
    return b"RIFF" + len(body).to_bytes(4, "little") + body, info


def _mend_heif(data: bytes) -> tuple[bytes, dict[str, Any]]:
    """Gives the metadata's items an unknown type. The orientation is not kept in them."""
    return re.sub(rb"(?s)(infe\x02.{7})(Exif|mime)", rb"\1skip", data), {}


_MENDERS = {
    rb"\xff\xd8\xff": jpeg.mend,
    rb"\x89PNG": png.mend,
    rb"RIFF....WEBP": _mend_webp,
    rb"....ftyp(avi|he|m[is]f1)": _mend_heif,
}
