"""The quick ways from a file to a model's input, against decoding it whole and Pillow's resize."""

import functools
import io

import numpy as np
import pytest
from PIL import Image

import rcjax
from rcjax.cli import main
from rcjax.core.environment import EXACT_PIXELS
from rcjax.data import resampling
from rcjax.data.images import BrokenImageError, ImageFile
from rcjax.data.inputs import as_dataset
from rcjax.data.loader import Loader
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.sources import open_source

MEAN, STD = (0,) * 3, (1,) * 3
FIT = Preprocessing(56, 56, MEAN, STD, short_side=64, interpolation="bicubic", round_margin=True)


@functools.cache
def photo(size=(1403, 1001), mode="RGB", orientation=1, kind="JPEG", **options):
    """It has edges at the model's own scale, so a shift of a fifth of a pixel would show."""
    blotches = np.random.default_rng(0).integers(0, 256, (20, 28, 3), np.uint8)
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    image = Image.fromarray(blotches).resize(size, Image.BICUBIC).convert(mode)
    image.save(file, kind, exif=exif, **options)
    return file.getvalue()


def scaled(data, fit=FIT, exif=True):
    return ImageFile.of(data).picture(exif, fit.scale)


def difference(data, fit=FIT, exif=True):
    quick, whole = scaled(data, fit, exif), rcjax.read_image(data, exif=exif)
    return quick.shape != whole.shape, np.abs(np.int16(fit.fit(quick)) - fit.fit(whole)).mean()


@pytest.mark.parametrize(
    "options",
    [
        *({"orientation": number} for number in (1, 6)),
        {"mode": "L"},
        {"mode": "CMYK"},
        {"progressive": True},
    ],
    ids=str,
)
def test_a_large_jpeg_is_scaled_as_it_is_decoded_to_nearly_the_same_input(options):
    wide = Preprocessing((40, 96), (40, 96), MEAN, STD)
    for fit in (FIT, wide, Preprocessing((48, 64), (48, 64), (0,), (1,), squash=True)):
        for exif in (True, False) if "orientation" in options else [True]:
            is_reduced, levels = difference(photo(**options), fit, exif)
            assert is_reduced
            assert levels < 0.8


def test_other_pictures_are_decoded_whole(monkeypatch):
    for data in (photo((1100, 900)), photo(kind="BMP"), photo((5000, 300))):
        assert difference(data) == (False, 0)
    for fit in ({"interpolation": "nearest"}, {"short_side": 400}):
        assert difference(photo(), Preprocessing(64, 64, MEAN, STD, **fit)) == (False, 0)
    monkeypatch.setenv(EXACT_PIXELS, "1")
    assert difference(photo()) == (False, 0)


def test_damage_is_treated_as_at_full_size():
    data = photo()
    whole = scaled(data)
    np.testing.assert_array_equal(scaled(data[:-2]), whole)
    with pytest.raises(BrokenImageError, match="truncated"):
        scaled(data[: len(data) // 2])


def test_every_way_in_gives_the_same_answer_and_exact_gives_the_whole_pictures(trained, tmp_path):
    path, model = tmp_path / "large.jpg", rcjax.load(trained)
    path.write_bytes(photo())
    quick, whole = model.embed(path), model.embed(rcjax.read_image(path))
    np.testing.assert_array_equal(model.embed(path.read_bytes()), quick)
    assert not np.array_equal(quick, whole)
    for flags, expected in ([["--exact"], whole], [[], quick]):
        assert main(["embed", str(trained), str(path), "--out", f"{tmp_path}/e.npz", *flags]) == 0
        np.testing.assert_array_equal(np.load(tmp_path / "e.npz")["embeddings"], expected)


def test_a_split_of_a_folder_is_still_scaled_as_it_is_decoded(tmp_path):
    for name in ("a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(photo())
    kept, _ = open_source(str(tmp_path), exif=True).train.split(0.5, 0)
    dataset = kept.relabelled([7, 9])
    picture, label = dataset.for_scale(FIT.scale).read(1)
    assert (picture.shape, label) == ((64, 89, 3), 9)
    assert dataset.read(1)[0].shape == (1001, 1403, 3)
    np.testing.assert_array_equal(
        next(Loader(dataset, FIT, 2).in_order()).image[1], FIT.fit(picture)
    )


@pytest.mark.parametrize("seed", range(4))
def test_trainings_inputs_are_pillows_to_within_rounding(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        channels, size = rng.choice([1, 3]), tuple(rng.integers(1, 40, 2).tolist())
        fit = Preprocessing(
            *(size, size, (0,) * channels, (1,) * channels),
            short_side=max(1, min(size) + int(rng.integers(-2, 9))),
            interpolation=rng.choice(["bilinear", "bicubic", "nearest"]),
            round_margin=rng.random() < 0.5,
            squash=rng.random() < 0.2,
        )
        picture = rng.integers(0, 256, (*rng.integers(1, 120, 2), rng.choice([1, 3])), np.uint8)
        picture = np.rot90(picture, rng.integers(4))
        gap = np.int16(fit.fit_quickly(picture)) - fit.fit(picture)
        assert np.abs(gap).max() <= 2  # A level in each of the two passes.


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_a_run_is_scored_on_the_pixels_it_trains_on_which_are_pillows_if_exact(
    monkeypatch, interpolation
):
    pictures = np.random.default_rng(0).integers(0, 256, (2, 71, 90, 3), np.uint8)
    fit = Preprocessing(56, 56, MEAN, STD, short_side=64, interpolation=interpolation)
    loader = Loader(as_dataset(pictures, exif=True), fit, 2)
    expected = np.stack([fit.fit(picture) for picture in pictures])
    quick = next(loader.in_order()).image
    np.testing.assert_array_equal(next(loader.in_order_as_trained()).image, quick)
    assert np.abs(np.int16(quick) - expected).max() <= 2
    assert np.array_equal(quick, expected) != resampling._IS_INSTALLED
    monkeypatch.setenv(EXACT_PIXELS, "1")
    for batches in (loader.in_order, loader.in_order_as_trained):
        np.testing.assert_array_equal(next(batches()).image, expected)
