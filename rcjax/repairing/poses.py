"""Whether a change of the user's own turns or mirrors pictures, which no stack can undo."""

import numpy as np
from PIL import Image

from rcjax.data.streaming import SkippedImages, readable
from rcjax.repairing.photos import Photos, View

_PHOTOS, _SIDE = 24, 32


def moves_things(photos: Photos, name: str, skipped: SkippedImages) -> bool:
    """Goes by where the edges are, which a change of colours leaves as it is."""
    views = [View("none"), View(name)]
    indices = range(len(photos.pairs) or len(photos))[:_PHOTOS]
    match = np.zeros(8)
    for _, pictures in readable(indices, lambda index: photos.read(index, views), skipped):
        clean, changed = map(_edges, pictures)
        turns = [np.rot90(changed, quarters) for quarters in range(4)]
        match += [np.vdot(clean, posed) for posed in (*turns, *map(np.fliplr, turns))]
    return bool(match.max() > 1.1 * abs(match[0]))


def _edges(picture: np.ndarray) -> np.ndarray:
    image = Image.fromarray(picture.mean(axis=-1, dtype=np.float32))
    small = np.asarray(image.resize((min(_SIDE, image.width),) * 2, Image.Resampling.BOX))
    edges = np.hypot(*np.gradient(np.pad(small, 1, "edge")))
    return (edges - edges.mean()) / (edges.std() + 1e-6)
