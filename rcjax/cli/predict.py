"""`rcjax predict`."""

import argparse
import itertools
import sys
from collections.abc import Sequence
from typing import Any

import rcjax
from rcjax.cli.arguments import (
    add_command,
    add_exact,
    add_model,
    add_paths,
    as_file,
    check_out,
    path,
)
from rcjax.cli.cluster import add_cluster, assist, cluster
from rcjax.cli.output import csv_writer, fail_if_broken, finding_cells, finding_headings
from rcjax.core.cells import path_cell, text_cell
from rcjax.core.errors import RcjaxError
from rcjax.core.outputs import Inputs


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = add_command(
        commands,
        "predict",
        help="label images with a model",
        description="Write each image's most likely class and its probability, as CSV. A model "
        "of labels or values gets a column for each. A detector gets a row for each box, and a "
        "segmenter a PNG for each image. A repaired model also says which change it found.",
        examples=[
            "rcjax predict timm/resnet18.a1_in1k photo.jpg",
            "rcjax predict fixed/ photos/ --out labels.csv",
            "rcjax predict detector/ photos/ --out boxes.json --draw drawn/",
        ],
    )
    add_model(parser)
    add_paths(parser)
    parser.add_argument(
        "--out",
        metavar="FILE.csv",
        help="the file to write (default: print it). For boxes, FILE.json writes COCO's layout. "
        "For masks, it is a folder",
    )
    parser.add_argument(
        "--draw",
        metavar="DIR",
        type=path,
        help="also write each photo with its boxes or mask on it",
    )
    parser.add_argument(
        "--min-score",
        type=float,
        metavar="SCORE",
        help="leave out boxes that score less (default: 0.25); use 0.001 to measure mAP",
    )
    parser.add_argument(
        "--size",
        type=int,
        metavar="PIXELS",
        help="run a ResNet or a ViT at another input size; smaller is quicker and less accurate",
    )
    add_exact(parser)
    add_cluster(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    with cluster(arguments):
        return _predict(arguments)


def _predict(arguments: argparse.Namespace) -> int:
    from rcjax.core import parallel
    from rcjax.core.progress import progress_bar
    from rcjax.data.files import find_images
    from rcjax.data.streaming import SkippedImages
    from rcjax.hosts.predictor import check_classifies, predict_files
    from rcjax.hosts.source_files import source_files
    from rcjax.hosts.spatial.task import SpatialTask

    if parallel.process_count() > 1 and arguments.out is None:
        raise RcjaxError("Several processes need --out, as JAX prints on their standard output.")
    paths = find_images(arguments.paths)
    predictor = rcjax.load(arguments.model, host=arguments.host)
    inputs: Inputs = {"the image": paths, "the model": source_files(predictor)}
    if arguments.size is not None:
        predictor = predictor.at_size(arguments.size)
    if isinstance(predictor.task, SpatialTask):
        from rcjax.cli.predict_regions import predict_regions  # Drawing needs SciPy, which is slow.

        return predict_regions(predictor, paths, inputs, arguments)
    if arguments.draw or arguments.min_score is not None:
        raise RcjaxError("--draw and --min-score are only for a detector or a segmenter.")
    out = None if arguments.out is None else as_file(arguments.out)
    check_out(out, "CSV", inputs)
    check_classifies(predictor)
    if not parallel.is_first_process():
        return assist(predictor, paths)
    skipped, findings = SkippedImages(), finding_headings(predictor)
    with csv_writer(out, "predict") as writer:
        rows = predict_files(predictor, paths, skipped, shared=True)
        first = next(rows)  # A refusal must come before the header.
        headings = _headings(predictor, ["path", *findings])
        writer.writerow(["path", *headings, *findings])
        rows = itertools.chain([first], rows)
        hidden = not out and sys.stdout.isatty()  # The rows themselves show the progress.
        for file, row in progress_bar(rows, "Predicting", len(paths), unit="image", disable=hidden):
            found = finding_cells(predictor, row)
            writer.writerow([path_cell(file), *_cells(predictor, row["scores"]), *found])
    fail_if_broken(skipped.names(), len(paths))
    return 0


def _headings(model: "rcjax.Predictor", taken: Sequence[str]) -> list[str]:
    """The headings of the scores. One that is `taken`, such as "angle", gets the task's name."""
    if model.task.takes_labels:
        return ["class_index", "class_name", "score"]
    if model.task.name == "raw" and model.host and model.host.onnx:
        tensors = zip(model.classes, model.host.onnx.head_sizes, strict=True)
        return [text_cell(f"{name}.{place}") for name, size in tensors for place in range(size)]
    return [text_cell(f"{model.task.name}.{x}" if x in taken else x) for x in model.classes]


def _cells(model: "rcjax.Predictor", scores: Any) -> list[Any]:
    if not model.task.takes_labels:
        return [str(score) for score in scores]  # Every digit that a float32 has, and no more.
    best = int(scores.argmax())
    return [best, text_cell(model.classes[best]), f"{scores[best]:.6f}"]
