"""mAP and mean IoU, on all of some images and on all but each tenth of them.

Neither is a mean over images, so their intervals come from the jackknife.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from rcjax.core.errors import RcjaxError
from rcjax.data.regions import Boxes, Mask

_PARTS = 10
_SIDE = 1000  # Any will do, as no box is left out for its size.

Replicates = Float[np.ndarray, "1+parts"]


def require_coco() -> Any:
    try:
        import faster_coco_eval
    except ImportError as error:
        raise RcjaxError('Scoring boxes needs an extra: pip install "rcjax[boxes]"') from error
    return faster_coco_eval


def mean_ap(truth: Sequence[Boxes], found: Sequence[Boxes]) -> tuple[Replicates, Replicates]:
    """COCO's mean over the IoUs from 0.5 to 0.95, and that at 0.5 alone."""
    library = require_coco()
    classes = {x for boxes in truth for x in boxes.classes.tolist()}
    datasets = [library.COCO(_as_coco(x, classes)) for x in (truth, found)]

    def scores(images: np.ndarray) -> list[float]:
        if all(truth[x].is_crowd.all() for x in images):  # There was nothing to find.
            return 2 * [float(np.mean([found[x].is_blank for x in images]))]
        scoring = library.COCOeval_faster(*datasets, "bbox", print_function=lambda *_: None)
        scoring.params.imgIds = images.tolist()
        scoring.params.areaRng, scoring.params.maxDets = [[0, np.inf]], [100]
        scoring.evaluate()
        scoring.accumulate()
        precision = scoring.eval["precision"]
        return [x[x >= 0].mean() for x in (precision, precision[0])]

    every, at_half = np.transpose([scores(images) for images in _subsets(len(truth))])
    return every, at_half


def mean_iou(truth: Sequence[Mask], found: Sequence[Mask], classes: int) -> Replicates:
    """The pixels of all the images are pooled. A class that is in neither doesn't count."""
    counts = np.array([a.overlaps(b, classes) for a, b in zip(truth, found, strict=True)])
    totals = (counts[images].sum(axis=0) for images in _subsets(len(truth)))
    return np.array([np.mean(a[b > 0] / b[b > 0]) if b.any() else 1 for a, b in totals])


def _subsets(count: int) -> list[np.ndarray]:
    images, parts = np.arange(count), min(count, _PARTS) * (count > 1)
    return [images, *(images[images % parts != part] for part in range(parts))]


def _as_coco(images: Sequence[Boxes], classes: set[int]) -> dict[str, Any]:
    objects: list[dict[str, Any]] = []
    for image, boxes in enumerate(images):
        corners = _SIDE * boxes.corners
        places = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        columns = (x.tolist() for x in (places, boxes.classes, boxes.scores, boxes.is_crowd))
        for box, kind, score, is_crowd in zip(*columns, strict=True):
            if kind in classes:
                ids = {"id": len(objects) + 1, "image_id": image, "category_id": kind}
                objects.append(ids | {"bbox": box, "area": 1, "score": score, "iscrowd": +is_crowd})
    ids = {"images": range(len(images)), "categories": classes}
    return {key: [{"id": x} for x in each] for key, each in ids.items()} | {"annotations": objects}
