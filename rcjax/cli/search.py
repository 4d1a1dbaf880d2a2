"""`rcjax search`."""

import argparse
import csv

import rcjax
from rcjax.cli.arguments import add_model, check_not_an_image
from rcjax.cli.output import open_csv, path_cell
from rcjax.errors import RcjaxError
from rcjax.paths import as_path


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "search",
        help="find the pictures nearest to each query",
        description="Write each query's nearest pictures in a gallery, as CSV.",
    )
    add_model(parser)
    parser.add_argument(
        "gallery", metavar="GALLERY", type=as_path, help="a folder, or a file from rcjax embed"
    )
    parser.add_argument("queries", metavar="QUERY", nargs="+", help="an image, or a folder of them")
    parser.add_argument("--top", metavar="K", type=int, default=4, help="default: 4")
    parser.add_argument("--out", metavar="FILE.csv", type=as_path, help="default: standard output")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from rcjax.data.files import find_images
    from rcjax.data.loader import SkippedImages
    from rcjax.experiment.searching import matches

    check_not_an_image(arguments.out, "CSV")
    if arguments.out and arguments.out.resolve() == arguments.gallery.resolve():
        raise RcjaxError(f"--out would overwrite the gallery, {arguments.gallery}. Give another.")
    queries, skipped = find_images(arguments.queries), SkippedImages()
    model = rcjax.load(arguments.model, host=arguments.host)
    with open_csv(arguments.out) as file:
        rows, writer = (
            matches(model, arguments.gallery, queries, arguments.top, skipped),
            csv.writer(file),
        )
        writer.writerow(["query", "rank", "path", "distance"])
        for query, rank, path, distance in (row.values() for row in rows):
            writer.writerow([path_cell(query), rank, path_cell(path), f"{distance:.6f}"])
    if broken := skipped.names():
        raise RcjaxError(f"{len(broken)} of the images can't be read, and were left out.")
    return 0
