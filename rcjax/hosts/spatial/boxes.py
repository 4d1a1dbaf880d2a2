"""A detector's task."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.core.geometry import Affine
from rcjax.core.motion import moved_corners
from rcjax.data.regions import Boxes
from rcjax.hosts.spatial.layouts import LAYOUTS
from rcjax.hosts.spatial.task import Head, SpatialTask, as_head
from rcjax.hosts.task import Logits

# The least score and the most boxes: as mAP is usually measured, and for a quick comparison.
_EXACT, _ROUGH = (0.001, 300), (0.05, 50)
_MOST_CANDIDATES = 5000


@dataclasses.dataclass(frozen=True, repr=False)
class Detection(SpatialTask):
    """Its logits have six numbers for each candidate: the corners, the best score, and its class.

    Attributes:
      layout: the name of the way in which the head holds the boxes.
    """

    layout: str = ""

    name, output, metric = "boxes", "boxes", "map"
    agreement = (
        "Without labels, a detector's score is its mAP at an IoU of 0.5, against the boxes that "
        "score 0.25 or more on the clean image."
    )

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"boxes, in the layout {self.layout}"

    def logits(self, head: Head) -> Logits:
        corners, scores, classes = LAYOUTS[self.layout].decode(self.tensors(head), self.size)
        shares = [x / side for x, side in zip(corners, 2 * self.size[::-1], strict=True)]
        return as_head([*shares, scores, classes.astype(jnp.float32)])

    def regions(self, prediction: np.ndarray) -> Boxes:
        return self._boxes(prediction, *_EXACT)

    def rough_regions(self, logits: np.ndarray) -> Boxes:
        return self._boxes(logits, *_ROUGH)

    def confidence(self, logits: Logits) -> Array:
        return self._scores(logits).max(axis=1)

    def margin(self, logits: Logits) -> Array:
        return jnp.log(0.1 + jnp.square(self._scores(logits)).sum(axis=1))

    def moved(self, head: Head, affine: Affine) -> Head:
        layout, tensors = LAYOUTS[self.layout], self.tensors(head)
        middles = [side / 2 for side in 2 * self.size[::-1]]
        corners = layout.decode(tensors, self.size).corners
        corners = [x - middle for x, middle in zip(corners, middles, strict=True)]
        corners = moved_corners(corners, affine.matrix[:, None])
        corners = [x + middle for x, middle in zip(corners, middles, strict=True)]
        return as_head(layout.encode(tensors, corners, self.size))

    def _scores(self, logits: Logits) -> Array:
        return logits.reshape(len(logits), 6, -1)[:, 4]

    def _boxes(self, logits: np.ndarray, least: float, most: int) -> Boxes:
        *corners, scores, classes = logits.reshape(6, -1)
        order = np.argsort(-scores, stable=True)[: min((scores >= least).sum(), _MOST_CANDIDATES)]
        boxes = Boxes.of(np.stack(corners, axis=1)[order], classes[order], scores[order])
        overlap = LAYOUTS[self.layout].overlap
        return boxes.without_duplicates(overlap, most) if overlap else boxes
