"""`rcjax predict`."""

import argparse
import csv

import rcjax
from rcjax.cli.arguments import add_model, add_paths, check_not_an_image
from rcjax.cli.output import fail_if_broken, open_csv, path_cell, text_cell
from rcjax.paths import as_path


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "predict",
        help="label images with a model",
        description="Write each image's most likely class, as CSV.",
    )
    add_model(parser)
    add_paths(parser)
    parser.add_argument("--out", metavar="FILE.csv", type=as_path, help="default: standard output")
    parser.add_argument(
        "--size", type=int, metavar="PIXELS", help="feed a ResNet pictures of another size"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from rcjax.data.files import find_images
    from rcjax.data.loader import SkippedImages
    from rcjax.predictor import predict_files
    from rcjax.progress import progress_bar

    check_not_an_image(arguments.out, "CSV")
    paths = find_images(arguments.paths)
    predictor = rcjax.load(arguments.model, host=arguments.host)
    if arguments.size is not None:
        predictor = predictor.at_size(arguments.size)
    skipped, changes = SkippedImages(), predictor.changes
    with open_csv(arguments.out) as file:
        writer = csv.writer(file)
        writer.writerow(["path", "class_index", "class_name", "score"] + ["change"] * bool(changes))
        rows = predict_files(predictor, paths, skipped)
        hidden = file.isatty()  # The rows themselves show the progress.
        for path, row in progress_bar(rows, "Predicting", len(paths), unit="image", disable=hidden):
            best = int(row["probabilities"].argmax())
            name, score = predictor.classes[best], row["probabilities"][best]
            found = [text_cell(changes[row["change"]])] if changes else []
            writer.writerow([path_cell(path), best, text_cell(name), f"{score:.6f}", *found])
    fail_if_broken(skipped.names(), len(paths))
    return 0
