"""Scores a YOLOX file as a server would run it, with OpenCV and pycocotools, and none of rcjax."""

import contextlib
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

SIDE, PADDING = 416, 114
Rows = list[list[float]]  # Class, left, top, width and height as shares of a photo, and a score.


def labels_of(photo: Path) -> Rows:
    text = Path(str(photo.with_suffix(".txt")).replace("/images/", "/labels/")).read_text()
    rows = (map(float, line.split()) for line in text.splitlines() if line.strip())
    return [[kind, x - w / 2, y - h / 2, w, h, 1] for kind, x, y, w, h in rows]


def turned(rows: Rows, quarters: int) -> Rows:
    for _ in range(quarters):
        rows = [[kind, y, 1 - x - w, h, w, score] for kind, x, y, w, h, score in rows]
    return rows


def detect(model: Path, photos: Iterable[np.ndarray]) -> list[Rows]:
    session = onnxruntime.InferenceSession(model)
    return [_detect(session, photo) for photo in photos]


def letterboxed(photo: np.ndarray) -> np.ndarray:
    height, width = photo.shape[:2]
    ratio = SIDE / max(height, width)
    small = cv2.resize(np.ascontiguousarray(photo), (int(width * ratio), int(height * ratio)))
    padded = np.full((SIDE, SIDE, 3), PADDING, np.float32)
    padded[: len(small), : small.shape[1]] = small[..., ::-1]
    return padded.transpose(2, 0, 1)[None]


def _detect(session: Any, photo: np.ndarray) -> Rows:
    (height, width), ratio = photo.shape[:2], SIDE / max(photo.shape)
    rows = session.run(None, {"images": letterboxed(photo)})[0][0]
    cells = np.array([(x, y, n) for n in (8, 16, 32) for y, x in np.ndindex(SIDE // n, SIDE // n)])
    sizes = np.exp(rows[:, 2:4]) * cells[:, 2:]
    boxes = np.hstack([(rows[:, :2] + cells[:, :2]) * cells[:, 2:] - sizes / 2, sizes]) / ratio
    scores, kinds = rows[:, 4] * rows[:, 5:].max(axis=1), rows[:, 5:].argmax(axis=1)
    kept = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), kinds.tolist(), 0.001, 0.45)
    lows = (boxes[:, :2] / [width, height]).clip(0, 1)
    highs = ((boxes[:, :2] + boxes[:, 2:]) / [width, height]).clip(0, 1)
    return [[kinds[i], *lows[i], *(highs[i] - lows[i]), scores[i]] for i in kept]


def mean_ap(truth: Sequence[Rows], found: Sequence[Rows], classes: Sequence[int] = ()) -> float:
    """COCO's mAP, in percent, over all the `classes` by default."""

    def dataset(photos: Sequence[Rows]) -> COCO:
        objects = [(image, row) for image, rows in enumerate(photos) for row in rows]
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(len(photos))],
            "categories": [{"id": kind} for kind in classes or range(80)],
            "annotations": [
                {"id": number, "image_id": image, "category_id": int(kind), "bbox": box}
                | {"score": float(score), "area": 1, "iscrowd": 0}
                for number, (image, (kind, *box, score)) in enumerate(objects, 1)
            ],
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        scoring = COCOeval(dataset(truth), dataset(found), "bbox")
        scoring.params.areaRng, scoring.params.maxDets = [[0, 1e10]], [100]
        scoring.evaluate()
        scoring.accumulate()
    precision = scoring.eval["precision"]
    return 100 * float(precision[precision >= 0].mean())
