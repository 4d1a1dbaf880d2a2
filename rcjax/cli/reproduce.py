"""`rcjax reproduce`."""

import argparse

from rcjax.cli.arguments import add_command, config_overrides, path


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = add_command(
        commands,
        "reproduce",
        help="regenerate a table of the RC-CNN or the Feature Lenses paper",
        description="Train the models that a table of the RC-CNN or the Feature Lenses paper "
        "needs, and print the table with the paper's figures beside yours. Run it again to resume. "
        "--config.KEY=VALUE changes a setting in every run.",
        examples=[
            "rcjax reproduce rccnn-1 --data sample --out tables/ --columns RTS",
            "rcjax reproduce lenses-3 --data mnist.npz --out tables/ --small --dry-run",
        ],
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("table", metavar="TABLE", help="rccnn-1, rccnn-2, rccnn-3, lenses-1, lenses-2 or lenses-3")
    add(
        "--data",
        required=True,
        help="an image folder, an .npz file, tfds:NAME, or sample for the digits that rcjax ships",
    )
    add("--out", metavar="DIR", required=True, type=path, help="the folder for the runs and table")
    add("--seeds", metavar="N", type=int, default=1, help="how often to train each (default: 1)")
    add("--dry-run", action="store_true", help="list the runs and their size, and write nothing")
    add(
        "--recipe",
        help="whose training settings to use: sample, mnist, cifar10 or imagenet (default: the "
        "nearest to the data)",
    )
    add("--small", action="store_true", help="shrink the recipe for a laptop")
    add(
        "--rows",
        metavar="ROW",
        nargs="+",
        default=["paper"],
        help='only these methods or config files, such as cls or "conv method.strength=1" '
        "(default: paper, which is all of the paper's rows)",
    )
    add("--columns", metavar="COLUMN", nargs="+", help="only these columns, such as RTS")
    add("--retrieval", metavar="DIR", help="for rccnn-3: a folder of four pictures of each object")
    add("--distractors", metavar="DIR", help="for rccnn-3: unrelated pictures to search among too")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from rcjax.papers.reproduce.command import reproduce

    names = ("seeds", "recipe", "small", "rows", "columns", "retrieval", "distractors", "dry_run")
    options = {name: getattr(arguments, name) for name in names}
    overrides, out = config_overrides(arguments.overrides), arguments.out.expanduser()
    print(reproduce(arguments.table, arguments.data, out, overrides=overrides, **options))
    return 0
