"""The guide's examples: photos at random known angles, as an encoder sees them."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from rcjax.changes.turns import tilted
from rcjax.core.progress import progress_bar
from rcjax.core.trees import count, rows, take_rows
from rcjax.data.batching import in_batches
from rcjax.data.images import Picture
from rcjax.repairing.examples import Examples, Variant
from rcjax.repairing.orienting.angles import Turns
from rcjax.repairing.orienting.edges import edge_counts
from rcjax.repairing.orienting.encoder import Encoder
from rcjax.repairing.restoring.restorer import RestoredHost
from rcjax.repairing.workspace import Workspace

TINY = 112  # A host with a shorter side costs less than DINOv2, and is seldom for photos.
_BLOCK = 64  # Draws that are saved together.


class Draw(NamedTuple):
    """A photo's features in four quarter turns, its `edge_counts`, and the first turn's angle."""

    cells: Float[np.ndarray, "4 cells channels"]
    counts: Float[np.ndarray, "180 6"] | None
    degrees: float
    photo: int


@dataclasses.dataclass(frozen=True)
class Drawer:
    """Encoding is most of the time of a fit, so the draws are saved as they come."""

    name: str
    encoder: Encoder
    model: RestoredHost
    examples: Examples
    work: Workspace

    def __call__(self, photos: range, each: int) -> list[Draw]:
        """`each` draws of every one of these photos."""
        draws: list[Draw] = []
        size, seen = _BLOCK // each, None

        def next_block(start: int) -> Any:
            nonlocal seen  # One stream serves every block that isn't saved.
            seen = seen or self._encoded(photos[start:], each)
            return take_rows(seen, each * len(photos[start : start + size]))

        # How many more sets of draws are needed depends on how the guides do on these.
        share = max(0.25, 0.8 * len(photos) / len(self.examples))
        with progress_bar(None, f"Features from {self.name}", len(photos), share=share) as bar:
            for start in range(0, len(photos), size):
                stage = f"draws-{self.name}-{photos[start]}"
                block = self.work.stage(stage, functools.partial(next_block, start))
                draws += [Draw(*rows(block, row)) for row in range(count(block))]
                bar.update(count(block) // each)
        return draws

    def _encoded(self, photos: range, each: int) -> Iterator[tuple[Any, ...]]:
        pictures = self.examples.stream(
            photos, lambda i: [self._variant(i, n) for n in range(each)]
        )
        constants = [self.encoder.replace(views=4), self.model]
        seen = in_batches(_encode, constants, pictures, max(1, self.model.chunk // 2))
        return ((*row, *key) for key, row in seen)

    def _variant(self, index: int, number: int) -> tuple[tuple[float, int], Variant]:
        rng = np.random.default_rng([self.examples.seed, index, 2, number])
        widest = Turns.among(self.examples.turns).widest
        degrees = rng.uniform(-widest, widest)
        # Some are cut as tilted photos are and some are not, so the framing says nothing.
        framing = (widest, 0)[(index + number) % 2] if widest else rng.uniform(0, 45) * (number > 1)
        is_mirrored = self.encoder.backbone and number % 2  # A host may be for digits or text.
        # A picture is saved after it is moved. In a tiny one, JPEG's blocks would give it away.
        is_tiny = min(self.examples.preprocessing.input_size) < TINY
        quarters = (index // 4 + number) % 4 if is_tiny else 0  # Evenly, at each JPEG quality.

        def move(picture: Picture) -> Picture:
            picture = picture[:, ::-1] if is_mirrored else picture
            picture = tilted(picture, degrees, framing) if degrees or framing else picture
            return np.rot90(picture, quarters)

        truth = (degrees + 90 * quarters) % 360
        return (truth, index), Variant(self.examples.at_times(index, rng), move)


@jax.jit
def _encode(encoder: Encoder, model: RestoredHost, images: Array, _: Array) -> tuple[Any, Any]:
    pixels = model.corrected(model.gated(model.host.preprocessing.centre_crop(images)))
    cells = encoder(model, pixels).astype(np.float16)
    return cells, edge_counts(pixels) if encoder.is_round else None
