import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from rcjax import RcjaxError, read_image

pillow_heif.register_heif_opener()  # To write such files.

Y, X = np.mgrid[:24, :32]
COLOUR = np.stack([8 * X, 10 * Y, 255 - 4 * (X + Y)], axis=-1).astype(np.uint8)
GREY = (4 * X + 5 * Y).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "mode", "saved_as"),
    [
        ("a.png", "RGB", "PNG"),
        ("really-a-png.JPEG", "RGB", "PNG"),
        ("alpha.png", "RGBA", "PNG"),
        ("cmyk.jpg", "CMYK", "JPEG"),
        ("with space, é 猫.jpg", "RGB", "JPEG"),
        ("palette.gif", "RGB", "GIF"),
        ("a.bmp", "RGB", "BMP"),
        ("a.tif", "RGB", "TIFF"),
        ("a.webp", "RGB", "WEBP"),
        ("a.avif", "RGB", "AVIF"),
        ("IMG_0001.HEIC", "RGB", "HEIF"),
    ],
)
def test_colour_formats(tmp_path, name, mode, saved_as):
    Image.fromarray(COLOUR).convert(mode).save(tmp_path / name, saved_as, quality=95)
    picture = read_image(tmp_path / name)
    assert (picture.dtype, picture.shape) == (np.uint8, COLOUR.shape)
    assert np.abs(picture.astype(int) - COLOUR).mean() < 5


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("8.png", GREY),
        ("16.png", GREY.astype(np.uint16) * 257),
        ("16.tiff", GREY.astype(np.uint16) * 257),
        ("16-big-endian.tiff", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("16.pgm", GREY.astype(np.uint16) * 257),
        ("32.tiff", GREY.astype(np.int32)),
        ("float.tiff", GREY.astype(np.float32) / 255),
        ("alpha.png", np.dstack([GREY, np.full_like(GREY, 255)])),
    ],
)
def test_grey_formats(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), np.dstack([GREY] * 3))


def test_transparent_parts_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png") == 255).all()


# How a camera stores an upright scene, under each value of the EXIF orientation tag.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation(tmp_path, orientation, suffix):
    path, stored, exif = tmp_path / f"a.{suffix}", STORED[orientation](COLOUR), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(path, exif=exif, lossless=True)
    np.testing.assert_array_equal(read_image(path), COLOUR)
    if suffix != "tiff":  # Pillow always turns a TIFF upright.
        np.testing.assert_array_equal(read_image(path, exif=False), stored)


@pytest.mark.parametrize("saved_as", ["HEIF", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_phones_photo_is_turned_once(tmp_path, orientation, saved_as):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(STORED[orientation](COLOUR))
    stored.save(tmp_path / "a", saved_as, exif=exif.tobytes(), quality=95)
    assert np.abs(read_image(tmp_path / "a").astype(int) - COLOUR).mean() < 5


@pytest.mark.parametrize(
    ("sides", "refused"), [((16320, 12240), False), ((20001, 10000), True), ((60000, 60000), True)]
)
def test_a_jpegs_size_limit_is_applied_from_its_header(tmp_path, sides, refused, recwarn):
    Image.fromarray(GREY).save(path := tmp_path / "a.jpg", progressive=True)
    size = b"\x08" + struct.pack(">HH", *GREY.shape)
    data = path.read_bytes().replace(size, b"\x08" + struct.pack(">HH", *sides))
    path.write_bytes(data[: data.index(b"\xff\xda") + 12])
    with pytest.raises(RcjaxError, match="200 megapixels" if refused else "truncated"):
        read_image(path)
    assert not recwarn


@pytest.mark.parametrize("saved_as", ["JPEG", "PNG", "GIF", "TIFF", "WEBP", "BMP", "AVIF", "HEIF"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_file_is_decoded_or_named(tmp_path, saved_as):
    path, rng = tmp_path / "damaged", np.random.default_rng(0)
    Image.fromarray(COLOUR).save(path, saved_as)
    whole, refused = np.fromfile(path, np.uint8), 0
    for attempt in range(60):
        damaged = whole[: rng.integers(len(whole))].copy() if attempt % 2 else whole.copy()
        if len(damaged):
            damaged[rng.integers(len(damaged), size=3)] = rng.integers(256, size=3)
        damaged.tofile(path)
        try:
            assert read_image(path).shape[2] == 3
        except RcjaxError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused > 10
