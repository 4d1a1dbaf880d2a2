"""The one source of the photos that a repair learns from, clean and changed."""

import dataclasses
import functools
import hashlib
import io
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from rcjax.changes.change import Change
from rcjax.changes.turns import is_quarter_turn, is_tilt, is_turn, tilted, turn_and_rest
from rcjax.core.counts import MIN_REPAIR_PHOTOS
from rcjax.core.errors import RcjaxError
from rcjax.core.threads import map_ahead, readers
from rcjax.core.trees import take_rows
from rcjax.data.dataset import Dataset
from rcjax.data.images import Picture, in_colour, read_image
from rcjax.data.inputs import dataset_of
from rcjax.data.preprocessing import OPENCV, Preprocessing
from rcjax.data.streaming import SkippedImages
from rcjax.evaluation.digests import digests_of
from rcjax.evaluation.pairs import PAIRED_CHANGE, FilePair

Key = TypeVar("Key")

MAX_PHOTOS = 1000
_MAX_HELD_OUT = 128
_QUALITIES = (None, 75, 90, 95)  # A changed photo is saved again: losslessly, or as a JPEG.
_FINE_QUALITIES = (None, 90, None, 95)  # If a letterbox has shrunk it, as that hides artefacts.


class Variant(NamedTuple):
    """A way to show a photo: with a degradation or without, and then perhaps turned or cut."""

    degradation: Change | None = None
    move: Callable[[Picture], Picture] = lambda picture: picture


@dataclasses.dataclass(frozen=True)
class Examples:
    """Readable photos in a random order, and the changes to show them with.

    Attributes:
      pairs: come first. Only they can show the change that is named "paired".
      photos: come after them.
      digests: of the pixels of every file in both.
      changes: by name, with the turn and the rest of each sum.
      preprocessing: the host's, which every picture is fitted to.
      seed: of each photo's random strengths and angles.
      recipes: the names of the changes that imitate field photos, compression and all.
    """

    pairs: Sequence[FilePair]
    photos: Dataset
    digests: Sequence[str]
    changes: dict[str, Change]
    preprocessing: Preprocessing
    seed: int
    recipes: Collection[str] = ()

    def __len__(self) -> int:
        return len(self.pairs) + self.photos.size

    @property
    def held_out(self) -> range:
        """The first photos, which nothing is trained on."""
        return range(min(_MAX_HELD_OUT, (len(self.pairs) or len(self)) // 4))

    @property
    def training(self) -> range:
        return range(len(self.held_out), len(self))

    @property
    def turns(self) -> dict[str, Change]:
        return {name: change for name, change in self.changes.items() if is_turn(change)}

    @property
    def degradations(self) -> dict[str, Change]:
        """The changes that have no turn in them."""
        return {name: x for name, x in self.changes.items() if not any(map(is_turn, (x, *x.parts)))}

    @property
    def originals(self) -> Dataset:
        """The clean photos that the held-out ones are the first of."""
        befores = dataset_of([pair.before for pair in self.pairs], self.preprocessing.exif)
        return befores if self.pairs else self.photos

    def able_to_show(self, degradation: Change | None) -> range:
        return range(len(self.pairs) if degradation == PAIRED_CHANGE else len(self))

    def at_times(self, index: int, rng: np.random.Generator) -> Change | None:
        """Mostly None, and sometimes a degradation, lest a blurred photo be taken for turned."""
        able = [x for x in self.degradations.values() if index in self.able_to_show(x)]
        return able[rng.integers(len(able))] if able and rng.random() < 0.4 else None

    def before_and_after(self, index: int, change: Change | None) -> tuple[Variant, Variant, float]:
        """A photo's clean and changed variants, framed alike, and the degrees between the two."""
        turn, rest = turn_and_rest(change) if change else (None, None)
        turn, rest = (rest, None) if rest and is_turn(rest) else (turn, rest)
        if turn and is_quarter_turn(turn):
            move = functools.partial(np.rot90, k=turn.strength // 90)
            return Variant(), Variant(rest, move), turn.strength
        if turn and is_tilt(turn):
            widest = turn.strength
            degrees = np.random.default_rng([self.seed, index, 1]).uniform(-widest, widest)
            cut, tilt = (functools.partial(tilted, degrees=x, widest=widest) for x in (0, degrees))
            return Variant(None, cut), Variant(rest, tilt), degrees % 360
        return Variant(), Variant(rest), 0

    def stream(
        self, indices: Iterable[int], plan: Callable[[int], list[tuple[Key, Variant]]]
    ) -> Iterator[tuple[Key, Picture]]:
        """Reads each photo once, and yields the variants that `plan` asks for, with their keys."""

        def read(index: int) -> list[tuple[Key, Picture]]:
            keys, variants = zip(*plan(index), strict=True)
            return list(zip(keys, self._read(index, variants), strict=True))

        for pictures in map_ahead(read, indices, readers()):
            yield from pictures

    def pixels(self, indices: Sequence[int], variant: Variant) -> np.ndarray:
        """The host's input for one variant of these photos, as bytes."""
        crop: Any = self.preprocessing.centre_crop
        pictures = self.stream(indices, lambda index: [(index, variant)])
        return take_rows(
            (np.asarray(crop(x[None])[0], np.uint8) for _, x in pictures), len(indices)
        )

    def shrink_much(self) -> bool:
        """Whether the photos lose much of their size on their way into the host."""
        return min(self._photo(0).shape[:2]) > 1.5 * self.preprocessing.scaled_side

    def digest(self) -> str:
        """Tells these examples from others. A user's own change is known only by what it does."""
        own = [x for x in self.degradations.values() if x.is_own]
        shown = b"".join(self.pixels(self.held_out[:8], Variant(x)).tobytes() for x in own)
        return hashlib.sha256(repr([self.digests, [*self.changes]]).encode() + shown).hexdigest()

    def _read(self, index: int, variants: Sequence[Variant]) -> list[Picture]:
        fit, photo = self.preprocessing, self._photo(index)
        rng, quality = (
            np.random.default_rng([self.seed, index]),
            _QUALITIES[index % len(_QUALITIES)],
        )
        factor = min(photo.shape[:2]) // (3 * max(fit.fitted_size))
        is_reduced = factor > 1 and fit.interpolation != OPENCV  # That would hide its aliasing.
        reduced = np.asarray(Image.fromarray(photo).reduce(factor)) if is_reduced else photo

        def show(change: Change | None, move: Callable[[Picture], Picture]) -> Picture:
            if change is None:  # Saved as the changed ones are, or the gate would spot that.
                return self._saved(move(reduced), quality)
            if change == PAIRED_CHANGE:
                return move(in_colour(read_image(self.pairs[index].after, exif=fit.exif)))
            source = reduced if change.any_size else photo
            changed = move(in_colour(fit.changed(source, change, rng)))
            if change.name in self.recipes:
                return changed
            # JPEG's artefacts would be far coarser than those of a large photo that is degraded.
            if self._is_large(photo) and any(x.at_input_size for x in (change, *change.parts)):
                return changed
            if fit.letterbox is not None and changed.size < photo.size:
                return self._saved(changed, _FINE_QUALITIES[index % len(_FINE_QUALITIES)])
            return self._saved(changed, quality)

        return [fit.fit_quickly(show(*variant)) for variant in variants]

    def _photo(self, index: int) -> Picture:
        if index < len(self.pairs):
            return in_colour(read_image(self.pairs[index].before, exif=self.preprocessing.exif))
        return in_colour(self.photos.read(index - len(self.pairs))[0])

    def _is_large(self, picture: Picture) -> bool:
        """Whether shrinking the picture to the host's size would hide JPEG's artefacts."""
        return max(picture.shape) > 4 * max(self.preprocessing.fitted_size)

    def _saved(self, picture: Picture, quality: int | None) -> Picture:
        if quality is None or self._is_large(picture):
            return picture
        file = io.BytesIO()
        Image.fromarray(picture).save(file, "JPEG", quality=quality)
        return read_image(file)


def choose_examples(
    pairs: Sequence[FilePair],
    photos: Dataset,
    changes: dict[str, Change],
    preprocessing: Preprocessing,
    seed: int,
    skipped: SkippedImages,
) -> Examples:
    """Picks at most `MAX_PHOTOS`, pairs first, and leaves out those that can't be read."""
    rng = np.random.RandomState(seed)
    pairs = [pairs[i] for i in rng.permutation(len(pairs))[:MAX_PHOTOS]]
    photos = photos.take(rng.permutation(photos.size)[: MAX_PHOTOS - len(pairs)])
    files = dataset_of([file for pair in pairs for file in pair], preprocessing.exif)
    of_pairs, of_photos = (digests_of(x, range(x.size), skipped) for x in (files, photos))
    whole = [pair for i, pair in enumerate(pairs) if {2 * i, 2 * i + 1} <= of_pairs.keys()]
    check_enough(
        len(whole if pairs else of_photos), f"{'pairs' if pairs else 'photos'} can be read"
    )
    return Examples(
        whole,
        photos.take(np.array(list(of_photos), int)),
        [*of_pairs.values(), *of_photos.values()],
        changes | ({PAIRED_CHANGE.name: PAIRED_CHANGE} if pairs else {}),
        preprocessing,
        seed,
    )


def check_enough(count: int, what: str) -> None:
    if count < MIN_REPAIR_PHOTOS:
        raise RcjaxError(
            f"Too few {what}: a repair needs at least {MIN_REPAIR_PHOTOS}, and has {count}. It "
            f"works best with {MAX_PHOTOS:,}."
        )
