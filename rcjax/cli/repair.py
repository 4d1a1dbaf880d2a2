"""`rcjax repair`."""

import argparse

import rcjax
from rcjax.cli.arguments import path
from rcjax.cli.repair_table import format_repair


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "repair",
        help="make a trained model cope with turned, blurred, noisy or otherwise spoiled photos",
        description="Make a trained model answer on changed photos as it does on clean ones. It "
        "learns from unlabelled photos.",
        epilog="example: rcjax repair timm/resnet18.a1_in1k photos/ --against jpeg,blur:1-4 "
        "--out fixed/",
    )
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="the host: the folder of an imported or trained model, or a hub name such as "
        "timm/resnet18.a1_in1k",
    )
    parser.add_argument(
        "photos",
        metavar="PHOTOS",
        nargs="?",
        help="a folder of 40 or more clean, upright photos, ideally 1,000; or a data source",
    )
    parser.add_argument(
        "--against",
        metavar="CHANGE[:STRENGTH],...",
        action="append",
        default=[],
        help="quarter-turns, rotation (any angle; rotation:30 for tilts), half, third, "
        "blur (3 px), noise (40 levels), jpeg (quality 10) or dark (0.25). Give a range as "
        "blur:1-4, a strength in the pixels of the model's input as blur:2@input, and changes "
        "together as quarter-turns+blur",
    )
    parser.add_argument(
        "--effort",
        choices=("fast", "normal", "best"),
        default="normal",
        help="what is spent on turns: fast downloads nothing; normal, the default, may find the "
        "turn with DINOv2; best takes more passes",
    )
    parser.add_argument(
        "--pairs",
        metavar=("BEFORE", "AFTER"),
        nargs=2,
        help="learn a change from two folders of pictures with matching names",
    )
    parser.add_argument("--out", metavar="DIR", type=path, required=True, help="where it is stored")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from rcjax.hosts.predictor import times_of

    options = {name: getattr(arguments, name) for name in ("pairs", "out", "seed", "effort")}
    repaired = rcjax.repair(arguments.model, arguments.photos, arguments.against, **options)
    print(format_repair(repaired.report, times_of(repaired)))
    return 0
