"""`rcjax audit`."""

import argparse

import rcjax
from rcjax.cli.arguments import add_model, path
from rcjax.cli.tables import format_audit


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "audit",
        help="measure how brittle models are, and write a report",
        description="Score models side by side on the same distorted images.",
        epilog="example: rcjax audit timm/resnet18.a1_in1k fixed/ --data photos/ --out report/",
    )
    add_model(parser, nargs="+")
    parser.add_argument(
        "--data",
        required=True,
        help="an image folder, with or without a subfolder per class; a CSV file of labels, an "
        ".npz file, tfds:NAME or sample",
    )
    parser.add_argument(
        "--out", metavar="DIR", type=path, required=True, help="gets report.html and report.json"
    )
    parser.add_argument("--quick", action="store_true", help="use samples, and coarser curves")
    parser.add_argument(
        "--no-labels", dest="labels", action="store_false", help="the subfolders are not classes"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    options = {name: getattr(arguments, name) for name in ("out", "quick", "labels", "host")}
    print(format_audit(rcjax.audit(arguments.model, arguments.data, **options)))
    print(f"\nThe report is in {arguments.out / 'report.html'}")
    return 0
