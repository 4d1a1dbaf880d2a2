"""Decodes a TIFF with Pillow, or with tifffile if it has deep samples that Pillow misreads."""

import io
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from PIL.ExifTags import Base
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from rcjax.core.errors import RcjaxError
from rcjax.data.decoding.colour import to_rgb
from rcjax.data.decoding.orientation import Decoded
from rcjax.data.levels import to_uint8

_COLOURS = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}
_LAYOUT_TAGS = (Base.Orientation, Base.PlanarConfiguration, Base.ExtraSamples)


def first_page(data: bytes) -> Any:
    """Reads the first picture's tags, and none of its pixels."""
    if not (pages := tifffile.TiffFile(io.BytesIO(data)).pages):
        raise RcjaxError("it holds no picture")
    return pages.first


def upright_pixels(page: Any, data: bytes) -> np.ndarray:
    if not _suits_pillow(page):
        orientation = int(page.tags.valueof(Base.Orientation, 1))
        return Decoded(to_rgb(_image(page)), orientation).picture(exif=True)
    image: Any = Image.open(io.BytesIO(data), formats=["TIFF"])
    # Pillow gives up at the first damaged tag, and goes on with defaults for the later ones.
    layout = [image.tag_v2.get(code) for code in _LAYOUT_TAGS if code in page.tags]
    if not all(isinstance(value, int | tuple) for value in layout):
        raise RcjaxError("its tags are damaged")
    image.load()
    return to_rgb(image)


def _suits_pillow(page: Any) -> bool:
    if page.photometric == PHOTOMETRIC.RGB and page.dtype == np.uint16:
        return page.planarconfig == PLANARCONFIG.CONTIG or page.compression != COMPRESSION.NONE
    return page.photometric not in _COLOURS or page.dtype in (bool, np.uint8)


def _image(page: Any) -> Image.Image:
    """Decodes grey or RGB samples with tifffile, and brings them to 8 bits."""
    colours, channels = _COLOURS[page.photometric], page.samplesperpixel
    if channels != colours + min(len(page.extrasamples), 1) or page.imagedepth > 1:
        raise RcjaxError("its channels are neither grey nor RGB")
    samples = np.dstack(list(page.asarray(squeeze=False, maxworkers=1)[:, 0]))
    white = 2**page.bitspersample - 1 if samples.dtype == np.uint16 else None
    levels = to_uint8(samples[..., :colours], white).repeat(3 // colours, axis=-1)
    levels = 255 - levels if page.photometric == PHOTOMETRIC.MINISWHITE else levels
    if channels == colours or page.extrasamples[0] == EXTRASAMPLE.UNSPECIFIED:
        return Image.fromarray(levels)
    levels = np.dstack([levels, to_uint8(samples[..., colours], white)])
    mode = "RGBa" if page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA else "RGBA"
    return Image.frombytes(mode, levels.shape[1::-1], levels.tobytes())
