"""The photos that a repair learns from, before and after each change."""

import dataclasses
import functools
import io
import os
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from rcjax.changes.change import Change
from rcjax.changes.turns import is_quarter_turn, is_tilt, tilted
from rcjax.core.errors import RcjaxError
from rcjax.core.paths import as_path
from rcjax.data.dataset import Dataset
from rcjax.data.files import find_images
from rcjax.data.images import Picture, read_image
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.streaming import SkippedImages

PAIRED = "paired"  # The name of the change that two folders show.
MIN_PHOTOS, MAX_PHOTOS = 40, 1000
_HELD_OUT = 128  # At most.
_QUALITIES = (None, 75, 90, 95)  # A changed photo is saved again: losslessly, or as a JPEG.


class FilePair(NamedTuple):
    before: str
    after: str


class View(NamedTuple):
    """A way to show a photo: after a named change or "none", and then perhaps a further step."""

    name: str
    then: Callable[[Picture], Picture] = lambda picture: picture


@dataclasses.dataclass(frozen=True)
class Photos:
    """The pairs and then the other photos, each in a random order.

    A pair can show every change; another photo only those that can be simulated.
    """

    pairs: Sequence[FilePair]
    others: Dataset
    changes: dict[str, Change]
    preprocessing: Preprocessing
    seed: int

    def __len__(self) -> int:
        return len(self.pairs) + self.others.size

    @property
    def held_out(self) -> int:
        """Nothing is trained on the first so many."""
        return min(_HELD_OUT, (len(self.pairs) or len(self)) // 4)

    def check_readable(self, skipped: SkippedImages, *, any_read: bool) -> int:
        """The number that aren't known to be broken. Refuses too few."""
        count = len(self) - len(skipped.names())
        check_enough(count if any_read or count < MIN_PHOTOS else 0, "photos can be read")
        return count

    def without(self, names: Sequence[str]) -> "Photos":
        others = {name: change for name, change in self.changes.items() if name not in names}
        return dataclasses.replace(self, changes=others)

    def turned(self, index: int, name: str) -> tuple[View, View, float]:
        """The photo upright and changed, framed alike, and the degrees between the two."""
        change = self.changes.get(name)
        if not change or not is_tilt(change):
            degrees = change.strength if change and is_quarter_turn(change) else 0
            return View("none"), View(name), degrees
        widest = change.strength
        degrees = np.random.default_rng([self.seed, index, 1]).uniform(-widest, widest)
        upright, changed = (
            View("none", functools.partial(tilted, degrees=x, widest=widest)) for x in (0, degrees)
        )
        return upright, changed, degrees % 360

    def changes_of(self, index: int) -> list[str]:
        return [*self.changes, *([PAIRED] if index < len(self.pairs) else [])]

    def read(self, index: int, views: Sequence[View]) -> list[Picture]:
        """One photo in each view, fitted to the host's size."""
        exif, rng = self.preprocessing.exif, np.random.default_rng([self.seed, index])
        if index < len(self.pairs):
            photo = read_image(self.pairs[index].before, exif=exif)
        else:
            photo, _ = self.others.read(index - len(self.pairs))
        photo = _in_colour(photo)
        # The clean photo is saved as the changed ones are, or the router would learn to spot that.
        quality = _QUALITIES[index % len(_QUALITIES)]
        factor = min(photo.shape[:2]) // (3 * self.preprocessing.size)
        small = np.asarray(Image.fromarray(photo).reduce(factor)) if factor > 1 else photo

        def show(name: str, then: Callable[[Picture], Picture]) -> Picture:
            if name == PAIRED and name not in self.changes:
                return then(_in_colour(read_image(self.pairs[index].after, exif=exif)))
            if name == "none":
                return self._saved(then(small), quality)
            change = self.changes[name]
            changed = change.on_photo(small if change.any_size else photo, rng)
            return self._saved(then(_in_colour(changed)), quality)

        return [self.preprocessing.fit(show(*view)) for view in views]

    def _saved(self, picture: Picture, quality: int | None) -> Picture:
        # Shrinking to the host's size hides the artefacts of a large picture.
        if quality is None or max(picture.shape) > 4 * self.preprocessing.size:
            return picture
        file = io.BytesIO()
        image = Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)
        image.save(file, "JPEG", quality=quality)
        return read_image(file)


def _in_colour(picture: Picture) -> Picture:
    return picture.repeat(3, axis=-1) if picture.shape[-1] == 1 else picture


def shuffled_photos(
    pairs: Sequence[FilePair],
    others: Dataset,
    changes: dict[str, Change],
    preprocessing: Preprocessing,
    seed: int,
) -> Photos:
    """At most `MAX_PHOTOS`, with the pairs preferred."""
    rng = np.random.RandomState(seed)
    pairs = [pairs[i] for i in rng.permutation(len(pairs))[:MAX_PHOTOS]]
    others = others.take(rng.permutation(others.size)[: MAX_PHOTOS - len(pairs)])
    return Photos(pairs, others, changes, preprocessing, seed)


def check_enough(count: int, what: str) -> None:
    if count < MIN_PHOTOS:
        raise RcjaxError(
            f"Too few {what}: a repair needs at least {MIN_PHOTOS}, and has {count}. It works best "
            f"with {MAX_PHOTOS:,}."
        )


def match_pairs(before: str | os.PathLike[str], after: str | os.PathLike[str]) -> list[FilePair]:
    """Pairs the images of two folders by their paths within them, whatever their extensions."""
    folders = [as_path(folder) for folder in (before, after)]
    first, second = map(_by_stem, folders)
    if folders[0].resolve() == folders[1].resolve():
        raise RcjaxError(f"The pairs need two folders, but both are {before}.")
    if unmatched := sorted(first.keys() ^ second.keys()):
        files = ", ".join((first | second)[key] for key in unmatched[:3])
        raise RcjaxError(
            f"{len(unmatched)} of the images in {before} and {after} have no partner of the same "
            f"name in the other folder, such as {files}. Add the partners, or remove those images."
        )
    return [FilePair(first[key], second[key]) for key in sorted(first)]


def _by_stem(folder: Path) -> dict[str, str]:
    if folder.is_file():
        raise RcjaxError(f"{folder} is a file. The pairs are given as two folders.")
    files: dict[str, str] = {}
    for file in find_images([folder]):
        stem = unicodedata.normalize(
            "NFC", str(Path(file).relative_to(str(folder)).with_suffix(""))
        )
        if files.setdefault(stem, file) != file:
            raise RcjaxError(f"{files[stem]} and {file} would have the same partner. Rename one.")
    return files
