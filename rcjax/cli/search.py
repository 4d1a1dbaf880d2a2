"""`rcjax search`."""

import argparse

import rcjax
from rcjax.cli.arguments import add_exact, add_model, check_out, file_path, path
from rcjax.cli.output import DECIMAL, TEXT, WHOLE, csv_kind, csv_writer, path_cell
from rcjax.core.errors import RcjaxError

_COLUMNS = {"query": TEXT, "rank": WHOLE, "path": TEXT, "distance": DECIMAL}


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "search",
        help="find the pictures nearest to each query",
        description="Write each query's nearest pictures in a gallery, as CSV.",
    )
    add_model(parser)
    parser.add_argument(
        "gallery", metavar="GALLERY", type=path, help="a folder, or a file from rcjax embed"
    )
    parser.add_argument("queries", metavar="QUERY", nargs="+", help="an image, or a folder of them")
    parser.add_argument("--top", metavar="K", type=int, default=4, help="default: 4")
    parser.add_argument(
        "--out", metavar="FILE.csv", type=file_path, help="default: standard output"
    )
    add_exact(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from rcjax.data.files import find_images
    from rcjax.data.streaming import SkippedImages
    from rcjax.searching.matching import matches

    queries, skipped = find_images(arguments.queries), SkippedImages()
    if arguments.out:
        inputs = {"the gallery": find_images([arguments.gallery]), "the query": queries}
        check_out(arguments.out, "CSV", inputs)
    model = rcjax.load(arguments.model, host=arguments.host)
    with csv_writer(arguments.out, csv_kind(_COLUMNS)) as writer:
        rows = matches(model, arguments.gallery, queries, arguments.top, skipped)
        writer.writerow(_COLUMNS)
        for query, rank, file, distance in (row.values() for row in rows):
            writer.writerow([path_cell(query), rank, path_cell(file), f"{distance:.6f}"])
    if broken := skipped.names():
        raise RcjaxError(f"{len(broken)} of the images can't be read, and were left out.")
    return 0
