"""`rcjax reproduce`."""

import argparse

from rcjax.cli.arguments import config_overrides, path


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "reproduce",
        help="regenerate a table of either paper",
        description="Run whatever a table of the papers lacks, and print it with the paper's "
        "figures. Run it again to resume. --config.KEY=VALUE sets a key in every run.",
        epilog="example: rcjax reproduce rccnn-1 --data sample --out tables/ --columns RTS",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("table", help="rccnn-1, rccnn-2, rccnn-3, lenses-1, lenses-2 or lenses-3")
    add("--data", required=True, help="an image folder, an .npz file, tfds:NAME or sample")
    add("--out", metavar="DIR", required=True, type=path, help="for the runs and the table")
    add("--seeds", metavar="N", type=int, default=1, help="runs of each cell (default: 1)")
    add("--dry-run", action="store_true", help="list the runs and their size, and write nothing")
    add("--recipe", help="sample, mnist, cifar10 or imagenet (default: the nearest to the data)")
    add("--small", action="store_true", help="shrink the recipe for a laptop")
    add(
        "--rows",
        metavar="ROW",
        nargs="+",
        default=["paper"],
        help='methods or config files, as cls "conv method.strength=1"; paper is all of its own',
    )
    add("--columns", metavar="COLUMN", nargs="+", help="only these, such as RTS")
    add("--retrieval", metavar="DIR", help="for rccnn-3: four pictures of each object")
    add("--distractors", metavar="DIR", help="for rccnn-3: unrelated pictures for the gallery")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from rcjax.papers.reproduce.command import reproduce

    names = ("seeds", "recipe", "small", "rows", "columns", "retrieval", "distractors", "dry_run")
    options = {name: getattr(arguments, name) for name in names}
    overrides, out = config_overrides(arguments.overrides), arguments.out.expanduser()
    print(reproduce(arguments.table, arguments.data, out, overrides=overrides, **options))
    return 0
