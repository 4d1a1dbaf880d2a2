"""`rcjax retrieval`."""

import argparse

import rcjax
from rcjax.cli.arguments import add_command, add_model
from rcjax.cli.tables import format_retrieval


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = add_command(
        commands,
        "retrieval",
        help="score how well models find other views of an object",
        description="Score how well models find other views of an object. Each picture is searched "
        "for among them all, upright and then turned. The N-S score is how many of the four "
        "nearest pictures show the same object, so 4 is perfect.",
        examples=[
            "rcjax retrieval timm/resnet18.a1_in1k fixed/ --data objects/",
            "rcjax retrieval fixed/ --data objects/ --distractors photos/ --sift",
        ],
    )
    add_model(parser, nargs="+")
    parser.add_argument(
        "--data",
        metavar="DIR",
        required=True,
        help="a folder with a subfolder of four pictures for each object, or with UKBench's files",
    )
    parser.add_argument(
        "--distractors", metavar="DIR", help="unrelated pictures, which make the search harder"
    )
    parser.add_argument(
        "--sift",
        metavar="WORDS",
        type=int,
        nargs="?",
        const=4096,
        help="also score SIFT, a classic method without a network, with this many visual words "
        "(default: 4096); needs the sift extra",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    options = {name: getattr(arguments, name) for name in ("distractors", "sift", "host")}
    print(format_retrieval(rcjax.retrieval(arguments.model, arguments.data, **options)))
    return 0
