"""The TIFFs that Pillow refuses or misreads."""

import io
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL import TiffImagePlugin as tiff

from rcjax.data.decoding import orientation
from rcjax.data.decoding.colour import to_rgb
from rcjax.data.decoding.tags import Tags, byte_order, first, read_tags, with_tags
from rcjax.data.levels import to_uint8

_MAX_CHANNELS, _MAX_TILE = 4, 2**16

_PIECES = (tiff.STRIPOFFSETS, tiff.STRIPBYTECOUNTS, tiff.TILEOFFSETS, tiff.TILEBYTECOUNTS)
_LAYOUT = {tiff.IMAGELENGTH, tiff.COMPRESSION, tiff.FILLORDER, tiff.ROWSPERSTRIP, tiff.TILELENGTH}
# All that the pixels depend on. The numbers are the options of fax, JPEG and YCbCr coding.
_NEEDED = {
    *(*_PIECES, *_LAYOUT, tiff.IMAGEWIDTH, tiff.TILEWIDTH, tiff.BITSPERSAMPLE, tiff.SAMPLEFORMAT),
    *(tiff.PHOTOMETRIC_INTERPRETATION, tiff.SAMPLESPERPIXEL, tiff.EXTRASAMPLES, tiff.COLORMAP),
    *(tiff.PLANAR_CONFIGURATION, tiff.PREDICTOR, tiff.JPEGTABLES, orientation.TAG),
    *(292, 293, *range(512, 522), *range(529, 533)),
}


def is_misread(image: Any, file: BinaryIO) -> bool:
    """Whether Pillow, having opened this TIFF, would load wrong pixels with no error."""
    tags, seen = read_tags(file, _NEEDED), image.tag_v2
    return (
        not tags.keys() <= seen.keys()
        or first(tags, orientation.TAG, 1) != seen.get(orientation.TAG, 1)
        or _needs_unpacking(tags, byte_order(seen.prefix))
    )


def decode(data: bytes) -> np.ndarray:
    """The upright picture, with no regard to any other metadata."""
    tags = read_tags(io.BytesIO(data), _NEEDED)
    turn = first(tags, orientation.TAG, 1)
    tags.pop(orientation.TAG, None)
    if _needs_unpacking(tags, byte_order(data)):
        image = _from_samples(data, tags)
    else:
        image = Image.open(io.BytesIO(with_tags(data, tags)), formats=["TIFF"])
    return orientation.Stored(to_rgb(image), turn).picture(exif=True)


def size(file: BinaryIO) -> tuple[int, int]:
    tags = read_tags(file, _NEEDED)
    return first(tags, tiff.IMAGEWIDTH, 0), first(tags, tiff.IMAGELENGTH, 0)


def unscrambled(image: Any) -> Image.Image:
    """Pillow maps a sideways TIFF into memory with its sides swapped, and then turns it."""
    if image.tell() or not getattr(image, "map", None):
        return image
    turn = first(read_tags(image.map, [orientation.TAG]), orientation.TAG, 1)
    stored_size = image.tag_v2[tiff.IMAGEWIDTH], image.tag_v2[tiff.IMAGELENGTH]
    if turn not in range(5, 9) or image.size != stored_size:
        return image
    stored = image.copy()
    inverse = orientation.TRANSPOSES[{6: 8, 8: 6}.get(turn, turn)]
    stored.frombytes(image.transpose(inverse).tobytes())
    upright = stored.transpose(orientation.TRANSPOSES[turn])
    upright.format, upright.tag_v2 = image.format, image.tag_v2
    return upright


def _needs_unpacking(tags: Tags, order: str) -> bool:
    """Of the deep samples in grey or RGB, Pillow is right only about the commonest kinds."""
    bits, kind = first(tags, tiff.BITSPERSAMPLE, 1), first(tags, tiff.SAMPLEFORMAT, 1)
    photometric = first(tags, tiff.PHOTOMETRIC_INTERPRETATION, 1)
    channels, is_raw = first(tags, tiff.SAMPLESPERPIXEL, 1), first(tags, tiff.COMPRESSION, 1) == 1
    if photometric > 2 or (bits not in (12, 16, 32, 64) and (bits, kind) != (8, 2)):
        return False
    is_planar = first(tags, tiff.PLANAR_CONFIGURATION, 1) == 2
    if (bits, kind, photometric) == (16, 1, 2):
        return is_planar and is_raw
    common = [(8, 2), (16, 1), *([(12, 1), (32, 1)] if order == "<" else [])]
    if order == "<" or is_raw:  # It swaps the bytes of the others twice.
        common += [(16, 2), (32, 2), (32, 3)]
    return (bits, kind) not in common or channels > 1 or photometric == 0 or (is_planar and is_raw)


def _from_samples(data: bytes, tags: Tags) -> Image.Image:
    channels = first(tags, tiff.SAMPLESPERPIXEL, 1)
    planes = channels if first(tags, tiff.PLANAR_CONFIGURATION, 1) == 2 else 1
    if channels > _MAX_CHANNELS or first(tags, tiff.TILEWIDTH, 0) > _MAX_TILE:
        raise OSError("it has too many channels, or its tiles are too wide")
    samples = np.dstack([_plane(data, tags, i, planes, channels // planes) for i in range(planes)])
    bits, photometric = (
        first(tags, tiff.BITSPERSAMPLE, 1),
        first(tags, tiff.PHOTOMETRIC_INTERPRETATION, 1),
    )
    white = 2**bits - 1 if samples.dtype.kind == "u" and bits <= 16 else None
    colours = 3 if photometric == 2 else 1
    if channels > colours + 1 or (channels > colours and tiff.EXTRASAMPLES not in tags):
        raise OSError("its channels are neither grey nor RGB")
    levels = to_uint8(samples[..., :colours], white)
    levels = np.broadcast_to(255 - levels if photometric == 0 else levels, (*levels.shape[:2], 3))
    if channels == colours or not (extra := first(tags, tiff.EXTRASAMPLES, 0)):
        return Image.fromarray(levels)
    levels = np.dstack([levels, to_uint8(samples[..., colours], white)])
    return Image.frombytes("RGBa" if extra == 1 else "RGBA", levels.shape[1::-1], levels.tobytes())


def _plane(data: bytes, tags: Tags, plane: int, planes: int, channels: int) -> np.ndarray:
    """Pillow decompresses the bytes, having been told that they are a wider 8-bit picture."""
    bits, width = first(tags, tiff.BITSPERSAMPLE, 1), first(tags, tiff.IMAGEWIDTH, 0)
    run = first(tags, tiff.TILEWIDTH, width)  # The pixels of a row that are coded together.
    runs, run_bytes = -(-width // run), -(-run * channels * bits // 8)
    plain = {
        tiff.IMAGEWIDTH: runs * run_bytes,
        tiff.BITSPERSAMPLE: 8,
        tiff.PHOTOMETRIC_INTERPRETATION: 1,
    }
    plain |= {tiff.TILEWIDTH: run_bytes} if tiff.TILEWIDTH in tags else {}
    described = {tag: np.array([value]) for tag, value in plain.items()}
    described |= {tag: tags[tag] for tag in _LAYOUT & tags.keys()}
    described |= {tag: np.split(tags[tag], planes)[plane] for tag in _PIECES if tag in tags}
    image = tiff.TiffImageFile(io.BytesIO(with_tags(data, described)))
    image.im = Image.new("L", image.size).im  # Pillow would count each byte against its limit.
    coded = np.asarray(image).reshape(-1, run_bytes)

    kind, predictor = "uif"[first(tags, tiff.SAMPLEFORMAT, 1) - 1], first(tags, tiff.PREDICTOR, 1)
    if bits == 12:
        nibbles = np.dstack([coded >> 4, coded & 15]).reshape(len(coded), -1)
        samples = nibbles[:, : 3 * run * channels].reshape(-1, 3) @ np.array([256, 16, 1], "u2")
    elif predictor == 3:  # Differences of bytes, with the most significant ones first.
        coded = coded.reshape(len(coded), -1, channels).cumsum(axis=1, dtype=np.uint8)
        samples = coded.reshape(len(coded), bits // 8, -1).mT.copy().view(f">{kind}{bits // 8}")
    else:
        samples = coded.view(f"{byte_order(data)}u{bits // 8}").astype(f"u{bits // 8}")
        if predictor == 2:
            samples = samples.reshape(-1, run, channels).cumsum(axis=1, dtype=samples.dtype)
        samples = samples.view(f"{kind}{bits // 8}")
    return samples.reshape(image.height, -1, channels)[:, :width]
