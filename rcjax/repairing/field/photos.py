"""Opens and checks the field photos, and reads photos exactly as `predict` would."""

import os
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from rcjax.core.counts import MIN_FIELD_PHOTOS
from rcjax.core.errors import RcjaxError
from rcjax.core.paths import as_path
from rcjax.core.threads import map_ahead, readers
from rcjax.core.trees import take_rows
from rcjax.data.dataset import Dataset
from rcjax.data.inputs import Images
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.streaming import SkippedImages
from rcjax.evaluation.digests import digests_of

MAX_FIELD_PHOTOS = 400


class FieldPhotos(NamedTuple):
    """Readable photos in a random order, and the digest of each one's pixels."""

    photos: Dataset
    digests: list[str]


def check_field(clean: Images | None, field: Images, count: int) -> None:
    """Refuses what is plainly wrong, before a model is opened."""
    folders = [as_path(x) for x in (clean, field) if isinstance(x, str | os.PathLike)]
    if len(folders) == 2 and folders[0].resolve() == folders[1].resolve():
        raise RcjaxError(
            f"The clean photos and the field photos are both {folders[1]}. Give --like other "
            "photos, from where the model does worse."
        )
    _check_enough(count, "")


def choose_field(
    field: Dataset, clean_digests: Collection[str], seed: int, skipped: SkippedImages
) -> FieldPhotos:
    field = field.take(np.random.RandomState(seed).permutation(field.size)[:MAX_FIELD_PHOTOS])
    digests = digests_of(field, range(field.size), skipped)
    distinct = {digest: index for index, digest in digests.items()}
    _check_enough(len(distinct), " that differ and can be read")
    if (shared := len(distinct.keys() & clean_digests)) > len(distinct) / 2:
        raise RcjaxError(
            f"{shared} of the {len(distinct)} field photos are among the clean photos too. Keep "
            "the two apart, and neither folder inside the other."
        )
    return FieldPhotos(field.take(np.array([*distinct.values()])), list(distinct))


def model_inputs(photos: Dataset, preprocessing: Preprocessing, quarters: Any = 0) -> np.ndarray:
    """As bytes. Each photo is first turned by its number of `quarters`, counter-clockwise."""
    quarters = np.broadcast_to(quarters, photos.size)
    scaled = photos.for_scale(preprocessing.scale)
    is_square = preprocessing.scaled_size.is_square

    def read(index: int) -> np.ndarray:
        photo = (scaled if is_square or not quarters[index] else photos).read(index)[0]
        fitted: Any = preprocessing.fit(np.rot90(photo, quarters[index]))
        return np.asarray(preprocessing.centre_crop(fitted[None])[0], np.uint8)

    return take_rows(map_ahead(read, range(photos.size), readers()), photos.size)


def _check_enough(count: int, which: str) -> None:
    if count < MIN_FIELD_PHOTOS:
        raise RcjaxError(
            f"Too few field photos{which}: --like needs at least {MIN_FIELD_PHOTOS}, and has "
            f"{count}. It works best with 100 or more."
        )
