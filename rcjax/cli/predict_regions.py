"""What `rcjax predict` writes for a detector or a segmenter."""

import argparse
import collections
import itertools
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rcjax.cli.arguments import as_file, check_out
from rcjax.cli.cluster import assist
from rcjax.cli.output import csv_writer, fail_if_broken, finding_cells, finding_headings
from rcjax.core import outputs, parallel
from rcjax.core.cells import path_cell, text_cell
from rcjax.core.errors import RcjaxError, accessing
from rcjax.core.paths import as_path, is_remote, kind_of
from rcjax.core.progress import progress_bar
from rcjax.data.images import read_image
from rcjax.data.regions.boxes import MIN_SCORE
from rcjax.data.regions.drawing import drawn, palette
from rcjax.data.streaming import SkippedImages
from rcjax.hosts.predictor import Predictor, predict_files
from rcjax.hosts.spatial.masks import Segmentation

logger = logging.getLogger(__name__)

_COLUMNS = "path", "class_index", "class_name", "score", "left", "top", "right", "bottom"

Rows = Iterable[tuple[str, dict[str, Any]]]


def predict_regions(
    model: Predictor, paths: list[str], inputs: outputs.Inputs, arguments: argparse.Namespace
) -> int:
    least = MIN_SCORE if arguments.min_score is None else arguments.min_score
    if not 0 <= least <= 1:
        raise RcjaxError(f"--min-score is from 0 to 1, not {least:g}.")
    gives_masks, out, masks = isinstance(model.task, Segmentation), None, {}
    if gives_masks and not (arguments.out or arguments.draw):
        raise RcjaxError("A segmenter writes a PNG for each image. Give --out DIR, or --draw DIR.")
    if arguments.out is not None and gives_masks:
        masks = _files_in(as_path(arguments.out), paths, ".png")
    elif arguments.out is not None:
        check_out(out := as_file(arguments.out), "CSV", inputs)
    drawings = _files_in(arguments.draw, paths, ".jpg") if arguments.draw else {}
    if not parallel.is_first_process():
        return assist(model, paths)
    skipped, blank = SkippedImages(), list[bool]()

    def results() -> Iterator[tuple[str, dict[str, Any]]]:
        hidden = not (out or gives_masks) and sys.stdout.isatty()
        rows = predict_files(model, paths, skipped, shared=True)
        for file, row in progress_bar(rows, "Predicting", len(paths), unit="image", disable=hidden):
            regions = row["regions"].confident(least)
            blank.append(row["regions"].is_blank)
            if drawings:
                photo = read_image(file, exif=model.preprocessing.exif)
                _save(drawn(photo, regions, model.classes), drawings[file], "jpeg", quality=90)
            yield file, row | {"regions": regions.in_pixels(row["size"])}

    if gives_masks:
        for file, row in results():
            if masks:
                _save(_as_png(row["regions"], len(model.classes)), masks[file], "png")
    elif out and out.suffix.lower() == ".json":
        outputs.write_together({out: json.dumps(_as_coco(model, results())) + "\n"}, "predict")
    else:
        _write_csv(model, results(), out)
    if all(blank):
        logger.warning("It found nothing. If it should have, check its --mean, --std and --bgr.")
    fail_if_broken(skipped.names(), len(paths))
    return 0


def _write_csv(model: Predictor, rows: Iterator[Any], out: Path | None) -> None:
    """A photo without a box gets one row, with those cells empty."""
    with csv_writer(out, "predict") as writer:
        first = next(rows)  # A refusal must come before the header.
        writer.writerow([*_COLUMNS, *finding_headings(model)])
        for file, row in itertools.chain([first], rows):
            boxes = row["regions"]
            cells = [
                [kind, text_cell(model.classes[kind]), f"{score:.6f}", *corners.round(2).tolist()]
                for kind, score, corners in zip(
                    boxes.classes, boxes.scores, boxes.corners, strict=True
                )
            ]
            for each in cells or [[""] * (len(_COLUMNS) - 1)]:
                writer.writerow([path_cell(file), *each, *finding_cells(model, row)])


def _as_coco(model: Predictor, rows: Rows) -> dict[str, Any]:
    images, objects = [], list[dict[str, Any]]()
    for number, (file, row) in enumerate(rows, 1):
        images.append({"id": number, "file_name": file, **row["size"]._asdict()})
        boxes = row["regions"]
        for kind, score, corners in zip(boxes.classes, boxes.scores, boxes.corners, strict=True):
            box = np.r_[corners[:2], corners[2:] - corners[:2]].round(2).tolist()
            ids = {"id": len(objects) + 1, "image_id": number, "category_id": int(kind)}
            sizes = {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0}
            objects.append(ids | sizes | {"score": round(float(score), 6)})
    categories = [{"id": number, "name": name} for number, name in enumerate(model.classes)]
    return {"info": {}, "images": images, "annotations": objects, "categories": categories}


def _as_png(labels: np.ndarray, classes: int) -> Image.Image:
    """Each pixel's value is its class. A palette makes those visible, if they fit in a byte."""
    if classes > 255:
        return Image.fromarray(labels.astype(np.uint16))
    image, colours = Image.fromarray(labels.astype(np.uint8)), palette(256)
    colours[0], colours[255] = 0, 255
    image.putpalette(colours.tobytes())
    return image


def _files_in(folder: Path, photos: Sequence[str], suffix: str) -> dict[str, Path]:
    """A file for each photo, in the same subfolders. Namesakes keep their extensions too."""
    if kind_of(folder) not in (None, "folder") or folder.suffix.lower() in (
        ".csv",
        ".json",
        suffix,
    ):
        raise RcjaxError(
            f"A picture is written for each image, so give a folder, and not {folder}."
        )
    places = {x: Path(x if is_remote(x) else os.path.abspath(x)) for x in photos}  # noqa: PTH100
    root = os.path.commonpath([x.parent for x in places.values()])
    names = {photo: place.relative_to(root) for photo, place in places.items()}
    stems = collections.Counter(str(x.with_suffix("")).casefold() for x in {*names.values()})
    taken, files = {os.path.realpath(x) for x in photos}, {}
    for photo, name in names.items():
        stem = str(name.with_suffix(""))
        files[photo] = file = folder / f"{stem if stems[stem.casefold()] == 1 else name}{suffix}"
        if os.path.realpath(file) in taken:
            raise RcjaxError(f"Writing {file} would overwrite an image. Give another folder.")
    outputs.check_output(file, {})
    return files


def _save(image: Image.Image, file: Path, form: str, **options: Any) -> None:
    with accessing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
    with outputs.writing(file, "predict") as stream:
        image.save(stream, form, **options)
