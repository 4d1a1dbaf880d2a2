"""The photos at known angles, as a guide sees them."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from rcjax.changes.turns import tilted
from rcjax.core.backends import tuning
from rcjax.core.progress import progress_bar
from rcjax.data.batching import in_batches
from rcjax.data.images import Picture
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.streaming import SkippedImages, readable
from rcjax.repairing.photos import Photos, View
from rcjax.repairing.stacks.restoring import Restoring, mended, sort
from rcjax.repairing.turning.edges import edge_counts
from rcjax.repairing.turning.proposals import Turns
from rcjax.repairing.turning.sight import Sight


class Draws(NamedTuple):
    """`degrees` are those of the first of each draw's four quarter turns."""

    cells: Float[np.ndarray, "draws 4 cells channels"]
    counts: Float[np.ndarray, "draws 180 6"] | None
    degrees: Float[np.ndarray, "draws"]
    photo: Int[np.ndarray, "draws"]


@dataclasses.dataclass(frozen=True)
class Drawer:
    """`mirrors` lets every other draw be a mirror image, which would mislead a guide for digits."""

    photos: Photos
    turns: Turns
    sight: Sight
    variables: Any
    restoring: Restoring | None
    mirrors: bool
    skipped: SkippedImages

    def __call__(self, indices: range, each: int, title: str) -> Draws:
        """`each` draws of every one of these photos that can be read, under a progress bar."""

        def read(index: int) -> list[tuple[tuple[float, int], Picture]]:
            degrees, views = zip(*(self._draw(index, n) for n in range(each)), strict=True)
            keys = [(angle, index) for angle in degrees]
            return list(zip(keys, self.photos.read(index, views), strict=True))

        pictures = (x for _, some in readable(indices, read, self.skipped) for x in some)
        look = _looker(dataclasses.replace(self.sight, views=4), self.photos.preprocessing)
        seen = in_batches(look, [self.variables, self.restoring], pictures, tuning().batch // 4)
        total, filled, draws = each * len(indices), 0, None
        for key, row in progress_bar(seen, title, total, unit="view"):
            draw = Draws(*row, *map(np.asarray, key))
            # Filled in place, as stacking would need the memory twice.
            draws = draws or jax.tree.map(lambda x: np.empty((total, *x.shape), x.dtype), draw)
            jax.tree.map(lambda whole, x, at=filled: np.copyto(whole[at, ...], x), draws, draw)
            filled += 1
        self.photos.check_readable(self.skipped, any_read=filled > 0)
        return jax.tree.map(lambda x: x[:filled], draws)

    def _draw(self, index: int, number: int) -> tuple[float, View]:
        rng, widest = np.random.default_rng([self.photos.seed, index, 2, number]), self.turns.widest
        degrees = rng.uniform(-widest, widest)
        # Some are cut as tilted photos are and some are not, so the framing says nothing.
        framing = (widest, 0)[(index + number) % 2] if widest else rng.uniform(0, 45) * (number > 1)
        is_mirrored = self.mirrors and number % 2

        def then(picture: Picture) -> Picture:
            picture = picture[:, ::-1] if is_mirrored else picture
            return tilted(picture, degrees, framing) if degrees or framing else picture

        return degrees % 360, View(other_change(self.photos, self.turns, index, rng), then)


def other_change(photos: Photos, turns: Turns, index: int, rng: np.random.Generator) -> str:
    """Mostly "none". Sometimes one that lenses undo, lest a blurred photo be taken for turned."""
    others = [name for name in photos.changes_of(index) if name not in turns.names]
    return others[rng.integers(len(others))] if others and rng.random() < 0.4 else "none"


@functools.lru_cache(maxsize=2)
def _looker(sight: Sight, fit: Preprocessing) -> Any:
    def look(
        variables: Any, restoring: Restoring | None, images: Array, _: Array
    ) -> tuple[Array, Array | None]:
        pixels = mended(restoring, sort(restoring, fit.centre_crop(images)))
        cells = sight(variables, pixels).astype(np.float16)
        return cells, edge_counts(pixels) if sight.round else None

    return jax.jit(look)
