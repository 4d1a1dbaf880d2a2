import io

import numpy as np
import pytest
from PIL import Image, ImageOps, ImageSequence

from rcjax import RcjaxError
from rcjax.data.inputs import as_dataset, list_images
from rcjax.data.preprocessing import Preprocessing
from tests.data.test_images import COLOUR, STORED

GREY_MODEL = Preprocessing(28, 28, (0,), (1,))
COLOUR_MODEL = Preprocessing(32, 32, (0,) * 3, (1,) * 3)


def pictures(images, exif=True):
    dataset = as_dataset(images, exif=exif)
    return np.stack([dataset.read(i)[0] for i in range(dataset.size)])


@pytest.mark.parametrize("suffix", ["png", "webp"])
@pytest.mark.parametrize("exif", [True, False])
def test_every_form_of_a_file_gives_the_same_pixels(tmp_path, suffix, exif):
    path, stored, tags = tmp_path / f"a.{suffix}", STORED[6](COLOUR), Image.Exif()
    tags[0x0112] = 6
    Image.fromarray(stored).save(path, exif=tags, lossless=True)
    with Image.open(path) as fresh, Image.open(path) as loaded, path.open("rb") as file:
        data, names = path.read_bytes(), np.array([str(path)])
        forms = [path, data, bytearray(data), io.BytesIO(data), file, file, fresh, fresh]
        forms += [loaded.convert("RGB"), loaded, names, names[0], names.astype(object)]
        expected = [COLOUR if exif else stored] * len(forms)
        np.testing.assert_array_equal(pictures(forms, exif), expected)
        for image in (fresh, loaded):
            np.testing.assert_array_equal(image, stored)
            np.testing.assert_array_equal(pictures(ImageOps.exif_transpose(image), exif), [COLOUR])


def test_a_pil_image_gives_the_frame_that_it_is_at(tmp_path):
    first, second = map(Image.fromarray, (COLOUR, 255 - COLOUR))
    first.save(tmp_path / "a.tif", append_images=[second], save_all=True)
    with Image.open(tmp_path / "a.tif") as image:
        frames = pictures(ImageSequence.Iterator(image))
    np.testing.assert_array_equal(frames, [COLOUR, 255 - COLOUR])


@pytest.mark.parametrize(
    ("shape", "model"),
    [
        *[(s, GREY_MODEL) for s in [(5, 784), (100, 784), (9000, 784), (5, 1, 784), (28, 28, 2)]],
        *[(s, COLOUR_MODEL) for s in [(5, 784), (5, 3072), (5, 3, 1024), (3, 32, 32)]],
        *[(s, None) for s in [(64, 48, 5), (64, 64, 13), (32, 32, 4)]],
    ],
)
def test_a_shape_that_reads_two_ways_is_refused(shape, model):
    with pytest.raises(RcjaxError, match="could be"):
        list_images(np.zeros(shape, np.uint8), model)


@pytest.mark.parametrize(
    ("shape", "count"),
    [
        *[(s, 1) for s in [(588, 784), (64, 1024), (20, 2000), (5, 784, 1), (50, 4096, 3)]],
        *[(s, s[0]) for s in [(3, 28, 28), (2, 28, 28), (100, 8, 8), (9, 64, 16), (4, 3, 9, 9)]],
    ],
)
def test_panoramas_and_stacks_are_taken(shape, count):
    assert len(list_images(np.zeros(shape, np.uint8), GREY_MODEL)) == count


@pytest.mark.parametrize("stray", [2.0, 7.0, 255.0])
@pytest.mark.parametrize("fractions", [COLOUR / 255, 1.0 * (COLOUR > 99)])
def test_fractions_with_a_stray_pixel_are_refused(fractions, stray):
    fractions = fractions.copy()
    fractions[0, 0, 0] = stray
    with pytest.raises(RcjaxError, match=f"to {stray:g}; store them as uint8"):
        pictures(fractions)


@pytest.mark.parametrize("store", [np.uint8, np.int64, lambda x: x / 255])
def test_a_dark_picture_stays_dark(store):
    np.testing.assert_array_equal(pictures(store(COLOUR // 128)), [COLOUR // 128])


@pytest.mark.parametrize("given", [None, 3, [[0, 1], [1, 0]], io.StringIO("text")])
def test_what_is_no_image_is_named(given):
    with pytest.raises(RcjaxError, match="as an image"):
        list_images(given)
