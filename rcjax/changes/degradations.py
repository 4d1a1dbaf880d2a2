"""Changes that spoil a photo, and leave everything in it where it is."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from rcjax.changes.change import Change, Family


def _blur(photo: np.ndarray, sigma: float, _: Any) -> np.ndarray:
    return np.asarray(Image.fromarray(photo).filter(ImageFilter.GaussianBlur(sigma)))


def _add_noise(photo: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    noise = sigma * rng.standard_normal(photo.shape, np.float32)
    return np.rint(photo + noise).clip(0, 255).astype(np.uint8)


def _darken(photo: np.ndarray, fraction: float, _: Any) -> np.ndarray:
    return np.rint(np.arange(256) * fraction).astype(np.uint8)[photo]


def _compress(photo: np.ndarray, quality: float, _: Any) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(photo).save(file, "JPEG", quality=max(1, round(quality)))
    return np.asarray(Image.open(file))


BLUR = Family(
    Change("blur", 3, _blur, is_touchy=True), 1000, "the Gaussian's standard deviation in pixels"
)
NOISE = Family(Change("noise", 40, _add_noise), 256, "the standard deviation in levels")
JPEG = Family(Change("jpeg", 10, _compress), 100, "the quality that the photo is saved with")
DARK = Family(
    Change("dark", 1 / 4, _darken, any_size=True), 1, "the fraction of the brightness that is left"
)
