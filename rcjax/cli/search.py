"""`rcjax search`."""

import argparse

import rcjax
from rcjax.cli.arguments import add_command, add_csv_out, add_exact, add_model, check_out, path
from rcjax.cli.output import csv_writer
from rcjax.core.cells import path_cell
from rcjax.core.errors import RcjaxError

_COLUMNS = ("query", "rank", "path", "distance")


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = add_command(
        commands,
        "search",
        help="find the pictures that are most like a given one",
        description="Find the pictures in a gallery that are most like each query, and write them "
        "as CSV. To search a gallery more than once, run `rcjax embed` on it first.",
        examples=[
            "rcjax search timm/resnet18.a1_in1k photos/ query.jpg",
            "rcjax search fixed/ photos.npz queries/ --top 10 --out matches.csv",
        ],
    )
    add_model(parser)
    add = parser.add_argument
    add(
        "gallery",
        metavar="GALLERY",
        type=path,
        help="the pictures to search among: a folder, or a file from rcjax embed",
    )
    add("queries", metavar="QUERY", nargs="+", help="an image to search for, or a folder of them")
    add("--top", metavar="K", type=int, default=4, help="matches for each query (default: 4)")
    add_csv_out(parser)
    add_exact(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from rcjax.data.files import find_images
    from rcjax.data.streaming import SkippedImages
    from rcjax.hosts.source_files import source_files
    from rcjax.searching.matching import matches

    queries, skipped = find_images(arguments.queries), SkippedImages()
    model = rcjax.load(arguments.model, host=arguments.host)
    if arguments.out:
        inputs = {"the gallery": find_images([arguments.gallery]), "the query": queries}
        check_out(arguments.out, "CSV", {**inputs, "the model": source_files(model)})
    with csv_writer(arguments.out, "search") as writer:
        rows = matches(model, arguments.gallery, queries, arguments.top, skipped)
        writer.writerow(_COLUMNS)
        for query, rank, file, distance in (row.values() for row in rows):
            writer.writerow([path_cell(query), rank, path_cell(file), f"{distance:.6f}"])
    if broken := skipped.names():
        raise RcjaxError(f"{len(broken)} of the images can't be read, and were left out.")
    return 0
