"""`rcjax predict`."""

import argparse
import contextlib
import csv
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import rcjax
from rcjax.errors import RcjaxError
from rcjax.storage import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "predict",
        help="label images with a model",
        description="Write each image's most likely class, as CSV.",
    )
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a workdir, a hub name such as timm/resnet18.a1_in1k, a folder in the hub's layout, "
        "or a torchvision ResNet's .safetensors file",
    )
    parser.add_argument("paths", metavar="PATH", nargs="+", help="an image, or a folder to search")
    parser.add_argument("--out", metavar="FILE.csv", type=Path, help="default: standard output")
    parser.add_argument("--host", help="where the host of MODEL's lenses is, if it has moved")
    parser.add_argument(
        "--size", type=int, metavar="PIXELS", help="feed a ResNet pictures of another size"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from rcjax.data.files import find_images, has_image_suffix
    from rcjax.data.loader import SkippedImages
    from rcjax.predictor import predict_files
    from rcjax.progress import progress_bar

    if arguments.out and has_image_suffix(arguments.out.name):
        raise RcjaxError(f"--out names the CSV file to write, and {arguments.out} is an image's.")
    paths = find_images(arguments.paths)
    predictor = rcjax.load(arguments.model, host=arguments.host)
    if arguments.size is not None:
        predictor = predictor.at_size(arguments.size)
    skipped = SkippedImages()
    with _open_output(arguments.out) as file:
        writer = csv.writer(file)
        writer.writerow(["path", "class_index", "class_name", "score"])
        rows = predict_files(predictor, paths, skipped)
        hidden = file.isatty()  # The rows themselves show the progress.
        for path, row in progress_bar(rows, "Predicting", len(paths), unit="image", disable=hidden):
            best = int(row["probabilities"].argmax())
            name, score = predictor.classes[best], row["probabilities"][best]
            writer.writerow([_path_cell(path), best, _text_cell(name), f"{score:.6f}"])
        if len(skipped.names()) == len(set(paths)):
            raise RcjaxError("None of the images can be read, so there are no predictions.")
    if broken := skipped.names():
        raise RcjaxError(f"{len(broken)} of {len(paths)} images can't be read, and have no row.")
    return 0


@contextlib.contextmanager
def _open_output(path: Path | None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
        return
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def _path_cell(path: str) -> str:
    """Keeps a spreadsheet from running a path as a formula, and leaves it a valid path."""
    return f"./{path}" if path.startswith(_FORMULA_STARTS) else path


def _text_cell(text: str) -> str:
    is_formula = text.startswith(_FORMULA_STARTS) and not re.fullmatch(r"[+-]\d+", text)
    return f"'{text}" if is_formula else text
