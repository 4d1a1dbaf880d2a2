"""The ways in which an audit distorts an image, and the pixels that result."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.changes.names import PhotoChange, is_built_in, parse_changes
from rcjax.changes.warps import TEST_DISTORTIONS, Uniform
from rcjax.core.errors import choose
from rcjax.core.geometry import warp
from rcjax.data.images import Picture
from rcjax.data.preprocessing import Preprocessing
from rcjax.evaluation.accuracy import draw
from rcjax.papers.feature_lenses.changes import SCALES


class Distortion(NamedTuple):
    """A change to the photo as saved, then the model's preprocessing, then a warp.

    `repeat` numbers the draws of a random warp.
    """

    change: PhotoChange | None = None
    warp: Uniform = Uniform()
    repeat: int = 0


DISTORTIONS = {
    **{name: Distortion(warp=uniform) for name, uniform in TEST_DISTORTIONS.items()},
    **{name: Distortion(change) for name, change in parse_changes("quarter-turns").items()},
    **dict(zip(SCALES, map(Distortion, parse_changes("half,third").values()), strict=True)),
}


def named(names: Iterable[str]) -> dict[str, Distortion]:
    """Takes the keys of `DISTORTIONS`, and what `repair` takes. The first is always "none"."""

    def find(name: str) -> Distortion:
        if is_built_in(name):
            return Distortion(*parse_changes(name).values())  # type: ignore[arg-type]
        return choose(DISTORTIONS, name, "distortion")

    return {name: find(name) for name in ("none", *([names] if isinstance(names, str) else names))}


def squares(
    photo: Picture, index: int, distortions: Sequence[Distortion], preprocessing: Preprocessing
) -> list[Picture]:
    """What each distortion's warp starts from."""
    photo = photo.repeat(3, axis=-1) if photo.shape[-1] == 1 else photo
    fitted = {
        change: preprocessing.fit(
            change.apply(photo, np.random.default_rng(index)) if change else photo
        )
        for change in {distortion.change for distortion in distortions}
    }
    return [fitted[distortion.change] for distortion in distortions]


class Unwarped(NamedTuple):
    """A batch in which every row has its own distortion."""

    square: np.ndarray
    ranges: Float[np.ndarray, "batch 3 2"]
    repeat: np.ndarray
    example: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[tuple[Picture, Distortion, int]]) -> "Unwarped":
        columns = zip(*((x, np.array(d.warp, "f4"), d.repeat, i) for x, d, i in rows), strict=True)
        return cls(*map(np.stack, columns))

    def pixels(self, crop: int) -> Array:
        def one(ranges: Array, repeat: Array, example: Array) -> Array:
            uniform = Uniform(*map(tuple, ranges))  # type: ignore[arg-type]
            return draw(uniform, repeat, example, self.square.shape[1])  # type: ignore[return-value]

        maps = jax.vmap(one)(*map(jnp.asarray, self[1:]))
        return warp(self.square, maps, shape=(crop, crop))


def render(photo: Picture, index: int, name: str, preprocessing: Preprocessing) -> Picture:
    """The picture that a model is given under a named distortion, in RGB."""
    distortion = named(name)[name]
    (square,) = squares(photo, index, [distortion], preprocessing)
    pixels = _pixels(Unwarped.of([(square, distortion, index)]), preprocessing.crop)[0]
    return np.broadcast_to(np.rint(pixels).astype(np.uint8), (*pixels.shape[:2], 3))


_pixels = jax.jit(Unwarped.pixels, static_argnums=1)
