"""Picks the decoder for an image file, by its first bytes."""

import io
import re

import pillow_heif
from PIL import Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from rcjax.core.errors import RcjaxError
from rcjax.data.decoding import jpeg, png
from rcjax.data.decoding.colour import to_rgb
from rcjax.data.decoding.orientation import SIDEWAYS, Decoded, orientation_of
from rcjax.data.decoding.scale import Scale, scaled_while_decoding

_MAX_PIXELS = 200_000_000
_MAX_SIDE = 2**24  # Pillow reports a longer row as a lack of memory.

# Pillow would load each plugin on first use, and drop it for good if no descriptor were free.
Image.preinit()
Image.init()


def decode(data: bytes, scale: Scale | None = None, exif: bool = True) -> Decoded:
    """Decodes a file. Each decoder reports damage in its own way, so this may raise anything.

    A phone's photos bypass `Image.open`, which refuses the largest JPEGs and knows no HEIC unless
    its settings are changed for the whole program.

    Args:
      data: the file's bytes.
      scale: if given, a large JPEG comes back already scaled, which is much quicker.
      exif: whether `scale` is for the upright picture, and not for the picture as it is stored.
    """
    if data.startswith(b"\xff\xd8\xff"):
        return _decode_jpeg(data, scale, exif)
    if data.startswith(tuple(TiffImagePlugin.PREFIXES)):
        return _decode_tiff(data)
    file = io.BytesIO(png.without_metadata(data) if data.startswith(png.SIGNATURE) else data)
    is_heif = re.match(rb"....ftyp(he|m[is]f1)", data, re.DOTALL) and b"avif" not in data[:64]
    image = pillow_heif.HeifImageFile(file) if is_heif else Image.open(file)
    _check_size(*image.size)
    if isinstance(image, PngImagePlugin.PngImageFile):
        png.scale_colour_key(image)
    return from_pil(image)


def from_pil(image: Image.Image) -> Decoded:
    image.load()
    return Decoded(to_rgb(image), orientation_of(image))


def _decode_jpeg(data: bytes, scale: Scale | None, exif: bool) -> Decoded:
    file = io.BytesIO(data + jpeg.END_MARKER)  # Some cameras leave it out.
    image = JpegImagePlugin.JpegImageFile(file)
    start, orientation = file.tell(), orientation_of(image)
    _check_size(*image.size)
    if scale and exif and orientation in SIDEWAYS:
        scale = scale.transposed()
    scaled = scaled_while_decoding(image, scale) if scale else image
    jpeg.check_is_whole(image, data, start)
    return Decoded(to_rgb(scaled), orientation)


def _decode_tiff(data: bytes) -> Decoded:
    from rcjax.data.decoding import tiff  # tifffile is slow to import, and seldom needed.

    page = tiff.first_page(data)
    _check_size(page.imagewidth, page.imagelength)
    _check_size(page.tilewidth, page.tilelength)
    return Decoded(tiff.upright_pixels(page, data))


def _check_size(width: int, height: int) -> None:
    if width * height > _MAX_PIXELS or max(width, height) > _MAX_SIDE:
        raise RcjaxError("it is over the limit of 200 megapixels; shrink it")
