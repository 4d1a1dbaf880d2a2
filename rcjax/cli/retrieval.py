"""`rcjax retrieval`."""

import argparse

import rcjax
from rcjax.cli.arguments import add_model
from rcjax.cli.tables import format_retrieval


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "retrieval",
        help="score how well models find other views of an object",
        description="Print each model's N-S score, with upright and with turned queries.",
    )
    add_model(parser, nargs="+")
    parser.add_argument(
        "--data",
        metavar="DIR",
        required=True,
        help="a subfolder of four pictures for each object, or UKBench's files",
    )
    parser.add_argument("--distractors", metavar="DIR", help="unrelated pictures for the gallery")
    parser.add_argument(
        "--sift",
        metavar="WORDS",
        type=int,
        nargs="?",
        const=4096,
        help="add the SIFT bag-of-words baseline (default: 4096 words); needs the sift extra",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    options = {name: getattr(arguments, name) for name in ("distractors", "sift", "host")}
    print(format_retrieval(rcjax.retrieval(arguments.model, arguments.data, **options)))
    return 0
