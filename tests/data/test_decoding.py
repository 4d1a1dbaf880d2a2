"""Files as scanners, cameras and scientific tools save them. Most are written here byte by byte."""

import io
import re
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from rcjax import read_image
from rcjax.data.images import BrokenImageError
from tests.data.test_images import COLOUR, GREY, STORED

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, on damaged metadata.

NOISE = np.random.default_rng(0).integers(0, 256, (21, 30, 3), np.uint8)


def rgb(pixels):
    return np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3))


def saved(pixels, kind, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def directory(entries, order="<", content=b""):
    """`entries` has the type, count and bytes of each tag. `content` starts at the offset 8."""
    table = b""
    for tag, (kind, count, value) in sorted(entries.items()):
        if len(value) > 4:
            value, content = struct.pack(f"{order}I", 8 + len(content)), content + value
        table += struct.pack(f"{order}HHI4s", tag, kind, count, value)
    header = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", 8 + len(content))
    return header + content + struct.pack(f"{order}H", len(entries)) + table + bytes(4)


def packed(samples, bits):
    digits = samples.reshape(len(samples), -1, 1).astype(int) >> np.arange(bits)[::-1] & 1
    return np.packbits(digits.reshape(len(samples), -1), axis=1)


def tiff(samples, order="<", *, bits=None, zipped=False, planar=False, tags=(), raw=()):
    samples, tags = np.atleast_3d(samples), dict(tags)
    height, width, channels = samples.shape

    def encode(piece):
        if bits:
            return packed(piece, bits).tobytes()
        if tags.get(317) == 2:
            piece = np.diff(piece, axis=1, prepend=piece.dtype.type(0))
        if tags.get(317) == 3:
            octets = piece.astype(piece.dtype.newbyteorder(">"))[..., None].view("u1")
            octets = np.moveaxis(octets, -1, 1).reshape(len(piece), -1, piece.shape[2])
            return np.diff(octets, axis=1, prepend=np.uint8(0)).tobytes()
        return piece.astype(piece.dtype.newbyteorder(order)).tobytes()

    pieces = np.split(samples, channels, axis=2) if planar else [samples]
    if side := tags.get(322):
        pieces = [np.pad(x, [(0, -height % side), (0, -width % side), (0, 0)]) for x in pieces]
        corners = [(y, x) for y in range(0, height, side) for x in range(0, width, side)]
        pieces = [piece[y : y + side, x : x + side] for piece in pieces for y, x in corners]
    pieces = [zlib.compress(encode(x)) if zipped else encode(x) for x in pieces]
    lengths = list(map(len, pieces))
    tags = {
        **{256: width, 257: height, 258: [bits or 8 * samples.itemsize] * channels},
        **{259: 8 if zipped else 1, 262: 2 if channels > 2 else 1, 277: channels, 284: 1 + planar},
        324 if side else 273: 8 + np.cumsum([0, *lengths[:-1]]),
        325 if side else 279: lengths,
        339: [" uif".index(samples.dtype.kind)] * channels,
        **tags,
    }
    entries = {t: (3, np.size(v), np.array(v, f"{order}u2").tobytes()) for t, v in tags.items()}
    return directory(entries | dict(raw), order, b"".join(pieces))


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(samples, bits=8, before=b"", after=b""):
    height, width, channels = np.atleast_3d(samples).shape
    header = struct.pack(">IIBB3x", width, height, bits, (0, 4, 2, 6)[channels - 1])
    rows = zlib.compress(np.pad(packed(samples, bits), [(0, 0), (1, 0)]).tobytes())
    chunks = chunk(b"IHDR", header), before, chunk(b"IDAT", rows), after, chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def deep(pixels, dtype):
    scale = {"u1": 1, "u2": 257, "u4": 1, "i2": 1, "i4": 1}.get(dtype, 1 / 255)
    return (pixels * np.float64(scale)).astype(dtype)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_grey_tiff_is_upright_in_every_form(tmp_path, dtype, zipped):
    path = tmp_path / "a.tif"
    for orientation, store in STORED.items():
        path.write_bytes(tiff(deep(store(GREY), dtype), zipped=zipped, tags={274: orientation}))
        with Image.open(path) as fresh, path.open("rb") as file:
            for form in (path, str(path), path.read_bytes(), file, fresh):
                np.testing.assert_array_equal(read_image(form), rgb(GREY))


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "i2", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize("order", "<>")
def test_a_tiff_of_any_depth_and_layout(dtype, order):
    predictor, tiles = {317: 3 if "f" in dtype else 2}, {322: 16, 323: 16}
    layouts = [{}, {"tags": tiles}, {"zipped": True}, {"zipped": True, "tags": predictor | tiles}]
    for pixels, planar in [(GREY, False), (GREY, True), (COLOUR, False), (COLOUR, True)]:
        for layout in layouts:
            picture = read_image(tiff(deep(pixels, dtype), order, planar=planar, **layout))
            np.testing.assert_array_equal(picture, rgb(pixels), f"{planar=} {layout}")


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 12, 16])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("white_is_zero", [False, True])
def test_grey_runs_from_black_to_white_at_any_depth(bits, order, white_is_zero):
    top = 2**bits - 1
    samples = np.rint(GREY[:, :31] / 255 * top).astype("u2" if bits == 16 else "u8")
    stored = top - samples if white_is_zero else samples
    options = {"bits": bits if bits < 16 else None, "tags": {262: 0 if white_is_zero else 1}}
    for zipped in (False, True):
        picture = read_image(tiff(stored, order, zipped=zipped, **options))
        np.testing.assert_array_equal(picture, rgb(np.rint(samples / top * 255)))


@pytest.mark.parametrize(("dtype", "high"), [("i1", 100), ("i2", 1000), ("i4", 1000), ("f4", 1000)])
def test_negative_samples_are_refused_with_their_true_range(dtype, high):
    data = tiff(np.array([[-high, high]], dtype))
    for form in (data, Image.open(io.BytesIO(data))):
        with pytest.raises(BrokenImageError, match=f"from -{high} to {high};"):
            read_image(form)


@pytest.mark.parametrize("dtype", ["i2", "i4", "u4", "f4"])
@pytest.mark.parametrize("bright", [256, 30_000])
def test_one_bright_pixel_never_darkens_the_rest(dtype, bright):
    samples = deep(GREY, dtype)
    samples[0, 0] = bright
    with pytest.raises(BrokenImageError, match=f"to {bright};"):
        read_image(tiff(samples))


def test_a_dark_16_bit_pgm_stays_dark():
    assert read_image(b"P5 2 1 65535 \x00\x00\x00\xc8").max() == 1


def test_deep_pictures_with_alpha_are_white_where_they_are_clear():
    clear = GREY % 3 == 0
    samples = deep(np.dstack([GREY, 255 * ~clear]), "u2")
    for data in (png(samples, 16), tiff(samples, tags={338: 2})):
        np.testing.assert_array_equal(read_image(data), rgb(np.where(clear, 255, GREY)))


@pytest.mark.parametrize(("bits", "channels"), [(2, 1), (4, 1), (8, 1), (16, 1), (8, 3)])
def test_only_a_pngs_key_colour_is_clear(bits, channels):
    samples = np.array([[0, 1, 2]]).repeat(channels).reshape(1, 3, channels)
    picture = read_image(png(samples, bits, chunk(b"tRNS", b"\0\1" * channels)))
    assert picture[0, :, 0].tolist() == [0, 255, round(2 * 255 / (2**bits - 1))]


def test_a_16_bit_key_colour_is_refused():
    with pytest.raises(BrokenImageError, match="save it with an alpha channel"):
        read_image(png(np.ones((1, 1, 3), int), 16, chunk(b"tRNS", b"\0\1" * 3)))


@pytest.mark.parametrize("compression", ["tiff_lzw", "packbits", "group4"])
def test_a_scanners_tiff(compression):
    for pixels in [GREY > 99] if compression == "group4" else [COLOUR, deep(GREY, "u2")]:
        expected = {"bool": 255 * (GREY > 99), "uint8": COLOUR, "uint16": GREY}[pixels.dtype.name]
        picture = read_image(saved(pixels, "TIFF", compression=compression))
        np.testing.assert_array_equal(picture, rgb(expected))


SIDEWAYS = {274: (3, 1, b"\6")}
ODD_TAGS = {
    "a tag that points outside": {271: (2, 99, b"\xff\xff\xff\x7f"), **SIDEWAYS},
    "a resolution as text": {282: (2, 1, b""), 296: (3, 1, b"\3"), **SIDEWAYS},
    "a resolution as bytes": {282: (7, 1, b"H"), 283: (7, 1, b"H"), 296: (3, 1, b"\3"), **SIDEWAYS},
    "a lost GPS block": {34853: (4, 1, b"\xff\xff\xff\x7f"), 40965: (2, 2, b"x"), **SIDEWAYS},
    "XMP as numbers": {700: (3, 2, b"abcd"), **SIDEWAYS},
    "an orientation as a byte": {274: (1, 1, b"\6")},
    "an orientation as text": {274: (2, 2, b"6")},
    "an orientation given twice": {274: (3, 2, b"\6\0\6")},
}


def with_exif(kind, pixels, block):
    if kind == "PNG":
        return png(pixels, before=chunk(b"eXIf", block))
    if kind == "WEBP":
        return saved(pixels, kind, lossless=True, exif=block)
    data, block = saved(pixels, kind, quality=98), b"Exif\0\0" + block
    return data[:2] + b"\xff\xe1" + struct.pack(">H", len(block) + 2) + block + data[2:]


def assert_near(picture, expected):
    assert picture.shape == expected.shape
    assert np.abs(picture.astype(int) - expected).mean() < 5


REFUSED = {
    "JPEG": ["a resolution as text", "a resolution as bytes"],
    "TIFF": [
        *("a tag that points outside", "a resolution as bytes", "XMP as numbers"),
        *("an orientation as a byte", "an orientation as text"),
    ],
}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("fault", ODD_TAGS)
def test_odd_metadata_never_leaves_a_photo_on_its_side(kind, fault):
    stored, tags = STORED[6](COLOUR), ODD_TAGS[fault]
    data = tiff(stored, raw=tags) if kind == "TIFF" else with_exif(kind, stored, directory(tags))
    try:
        assert_near(read_image(data), COLOUR)
    except BrokenImageError as error:
        assert fault in REFUSED.get(kind, ()) and "damaged" in error.reason


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("block", [bytes(20), b"II*\0", b"MM\0*\xff\xff\xff\xff", b"no"])
def test_a_blank_exif_block_is_passed_over(kind, block):
    assert_near(read_image(with_exif(kind, COLOUR, block)), COLOUR)


def test_a_phones_photo_with_damaged_exif_is_still_upright():
    block = directory({271: (2, 3, b"me"), **SIDEWAYS})
    data = saved(STORED[6](COLOUR), "HEIF", exif=b"Exif\0\0" + block, quality=95)
    damaged, count = re.subn(rb"II\*\0|MM\0\*", b"????", data)
    assert count == 1
    assert_near(read_image(damaged), COLOUR)


_LARGE = zlib.compress(bytes(2 * PngImagePlugin.MAX_TEXT_CHUNK))
ODD_CHUNKS = {
    "a large profile": chunk(b"iCCP", b"printer\0\0" + _LARGE),
    "large text": chunk(b"zTXt", b"workflow\0\0" + _LARGE),
    "large XMP": chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + b" " * 2**21),
    "a wrong checksum": chunk(b"tEXt", b"a\0b")[:-4] + bytes(4),
    "text named as Pillow's own": chunk(b"tEXt", b"transparency\0none"),
}


@pytest.mark.parametrize("fault", ODD_CHUNKS)
@pytest.mark.parametrize("place", ["before", "after"])
def test_a_png_with_large_or_damaged_chunks(fault, place):
    chunks = ODD_CHUNKS[fault] + chunk(b"eXIf", directory(SIDEWAYS))
    np.testing.assert_array_equal(read_image(png(STORED[6](COLOUR), **{place: chunks})), COLOUR)


@pytest.mark.parametrize("restarts", [0, 1])
@pytest.mark.parametrize("pixels", [COLOUR, GREY, NOISE], ids=["colour", "grey", "noise"])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(restarts, pixels):
    data = saved(pixels, "JPEG", restart_marker_blocks=restarts)
    whole = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    for form in (data[:-1], data[:-2], Image.open(io.BytesIO(data[:-2]))):
        np.testing.assert_array_equal(read_image(form), whole)
    for progressive in (False, True):
        data = saved(pixels, "JPEG", progressive=progressive, restart_marker_blocks=restarts)
        boundaries = [found.start() for found in re.finditer(rb"\xff[\xc4\xd0-\xd7\xda]", data)]
        for length in [*boundaries, *range(len(data) - 5, 100, -13)]:
            with pytest.raises(BrokenImageError):
                read_image(data[:length])


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("restarts", [0, 1])
def test_a_cut_jpeg_is_broken_even_with_an_end_marker_but_a_grey_one_is_not(mode, restarts):
    file, pixels = io.BytesIO(), np.pad(NOISE, [(0, 43), (0, 34), (0, 0)], constant_values=128)
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", restart_marker_blocks=restarts)
    data = file.getvalue()
    for whole in (data, data + bytes(99)):
        np.testing.assert_array_equal(read_image(whole), Image.open(file).convert("RGB"))
    scan = data.index(b"\xff\xda") + 20
    for length in range(scan, len(data) - 40, 37):
        for end in (b"\xff\xd9", bytes(9 * len(data))):
            with pytest.raises(BrokenImageError, match="truncated"):
                read_image(data[:length] + end)


def test_a_tiff_whose_pixels_lie_outside_it_is_broken(tmp_path):
    for offset in (b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff"):
        (tmp_path / "a.tif").write_bytes(tiff(GREY, raw={273: (9, 1, offset)}))
        with pytest.raises(BrokenImageError):
            read_image(tmp_path / "a.tif")
