"""The photos that a repair learns from, before and after each change."""

import dataclasses
import functools
import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from rcjax.changes.change import Change
from rcjax.changes.turns import is_tilt, is_turn, tilted, turn_and_rest
from rcjax.core.counts import MIN_REPAIR_PHOTOS
from rcjax.core.errors import RcjaxError
from rcjax.data.dataset import Dataset
from rcjax.data.images import Picture, in_colour, read_image
from rcjax.data.inputs import dataset_of
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.streaming import SkippedImages
from rcjax.evaluation.pairs import PAIRED, FilePair

MAX_PHOTOS = 1000
_HELD_OUT = 128  # At most.
_QUALITIES = (None, 75, 90, 95)  # A changed photo is saved again: losslessly, or as a JPEG.


class View(NamedTuple):
    """A way to show a photo: after a named change or "none", and then perhaps a further step.

    With a `band`, the change's strength is from that part of its range.
    """

    name: str
    then: Callable[[Picture], Picture] = lambda picture: picture
    band: int | None = None


@dataclasses.dataclass(frozen=True)
class Photos:
    """The pairs and then the other photos, each in a random order.

    A pair can show every change; another photo only those that can be simulated. `sums` has
    the names of the turn and of the other change, for each that is both. They aren't in `changes`.
    """

    pairs: Sequence[FilePair]
    others: Dataset
    changes: dict[str, Change]
    preprocessing: Preprocessing
    seed: int
    sums: dict[str, tuple[str, str]]
    shows_pairs: bool = True

    def __len__(self) -> int:
        return len(self.pairs) + self.others.size

    @property
    def held_out(self) -> int:
        """Nothing is trained on the first so many."""
        return min(_HELD_OUT, (len(self.pairs) or len(self)) // 4)

    @property
    def names(self) -> list[str]:
        return [*self.changes_of(0), *self.sums]

    @property
    def originals(self) -> Dataset:
        """The clean photos that the held-out ones are the first of."""
        befores = dataset_of([pair.before for pair in self.pairs], self.preprocessing.exif)
        return befores if self.pairs else self.others

    def check_readable(self, skipped: SkippedImages, *, any_read: bool) -> int:
        """The number that aren't known to be broken. Refuses too few."""
        count = len(self) - len(skipped.names())
        check_enough(count if any_read or count < MIN_REPAIR_PHOTOS else 0, "photos can be read")
        return count

    def check_split(self, read: Sequence[int], skipped: SkippedImages) -> None:
        """Also refuses if those that were `read` are all held out, or none of them is."""
        self.check_readable(skipped, any_read=len({i < self.held_out for i in read}) == 2)

    def without(self, names: Sequence[str]) -> "Photos":
        others = {name: change for name, change in self.changes.items() if name not in names}
        return dataclasses.replace(
            self, changes=others, shows_pairs=self.shows_pairs and PAIRED not in names
        )

    def bands(self, name: str) -> list[View]:
        """A view for each part of the change's range, or one if it has none."""
        count = len(self.changes[name].bands()) if name in self.changes else 1
        return [View(name, band=band if count > 1 else None) for band in range(count)]

    def turned(self, index: int, name: str) -> tuple[View, View, float]:
        """The photo upright and changed, framed alike, and the degrees between the two."""
        if name in self.sums:
            upright, changed, degrees = self.turned(index, self.sums[name][0])
            return upright, changed._replace(name=self.sums[name][1]), degrees
        change = self.changes.get(name)
        if not change or not is_turn(change):
            return View("none"), View(name), 0
        if not is_tilt(change):
            turn = functools.partial(np.rot90, k=change.strength // 90)
            return View("none"), View("none", turn), change.strength
        widest = change.strength
        degrees = np.random.default_rng([self.seed, index, 1]).uniform(-widest, widest)
        upright, changed = (
            View("none", functools.partial(tilted, degrees=x, widest=widest)) for x in (0, degrees)
        )
        return upright, changed, degrees % 360

    def changes_of(self, index: int) -> list[str]:
        return [*self.changes, *[PAIRED] * (self.shows_pairs and index < len(self.pairs))]

    def read(self, index: int, views: Sequence[View]) -> list[Picture]:
        """One photo in each view, fitted to the host's size."""
        exif, rng = self.preprocessing.exif, np.random.default_rng([self.seed, index])
        photo = self._photo(index)
        # The clean photo is saved as the changed ones are, or the router would learn to spot that.
        quality = _QUALITIES[index % len(_QUALITIES)]
        factor = min(photo.shape[:2]) // (3 * self.preprocessing.size)
        small = np.asarray(Image.fromarray(photo).reduce(factor)) if factor > 1 else photo

        def show(name: str, then: Callable[[Picture], Picture], band: int | None) -> Picture:
            if name == PAIRED and name not in self.changes:
                return then(in_colour(read_image(self.pairs[index].after, exif=exif)))
            if name == "none":
                return self._saved(then(small), quality)
            change = self.changes[name] if band is None else self.changes[name].bands()[band]
            source = small if change.any_size else photo
            changed = then(in_colour(change.on_photo(source, rng, self.preprocessing.scaled_side)))
            # Its artefacts would be far coarser than those of a large photo that is really spoiled.
            is_shrunk = any(x.at_input_size for x in (change, *change.parts)) and self._is_large(
                photo
            )
            return changed if is_shrunk else self._saved(changed, quality)

        return [self.preprocessing.fit(show(*view)) for view in views]

    def shrinks(self, index: int) -> bool:
        """Whether the photo loses much of its size on its way into the host."""
        return min(self._photo(index).shape[:2]) > 1.5 * self.preprocessing.scaled_side

    def _photo(self, index: int) -> Picture:
        if index < len(self.pairs):
            return in_colour(read_image(self.pairs[index].before, exif=self.preprocessing.exif))
        return in_colour(self.others.read(index - len(self.pairs))[0])

    def _is_large(self, picture: Picture) -> bool:
        """Shrinking such a picture to the host's size hides its artefacts."""
        return max(picture.shape) > 4 * self.preprocessing.size

    def _saved(self, picture: Picture, quality: int | None) -> Picture:
        if quality is None or self._is_large(picture):
            return picture
        file = io.BytesIO()
        image = Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)
        image.save(file, "JPEG", quality=quality)
        return read_image(file)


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
    sides = {name: turn_and_rest(change) for name, change in changes.items()}
    sums = {name: (turn.name, rest.name) for name, (turn, rest) in sides.items() if turn}
    single = {name: change for name, change in changes.items() if name not in sums}
    return Photos(pairs, others, single, preprocessing, seed, sums)


def check_enough(count: int, what: str) -> None:
    if count < MIN_REPAIR_PHOTOS:
        raise RcjaxError(
            f"Too few {what}: a repair needs at least {MIN_REPAIR_PHOTOS}, and has {count}. It "
            f"works best with {MAX_PHOTOS:,}."
        )
