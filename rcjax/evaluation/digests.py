"""Digests of a photo's pixels, by which a repair knows the photos that it learned from."""

import hashlib
from collections.abc import Iterable

from rcjax.data.dataset import Dataset
from rcjax.data.images import Picture, in_colour
from rcjax.data.streaming import SkippedImages, readable

_LENGTH = 16  # Hexadecimal digits.


def digest_of(picture: Picture) -> str:
    """A digest that a file and its array share. Repairs store it, so it must never change."""
    pixels = in_colour(picture)
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:_LENGTH]


def digests_of(dataset: Dataset, indices: Iterable[int], skipped: SkippedImages) -> dict[int, str]:
    return dict(readable(list(indices), lambda index: digest_of(dataset.read(index)[0]), skipped))
