"""`rcjax export`."""

import argparse

import rcjax
from rcjax.cli.arguments import add_model, file_path


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "export",
        help="write a model as ONNX, to serve it without rcjax",
        description="Write a model as an ONNX file, once ONNX Runtime has given the same answers "
        "with it as `predict`. It takes uint8 pictures, and normalises them itself.",
        epilog="example: rcjax export mine/ --out mine.onnx",
    )
    add_model(parser)
    parser.add_argument(
        "--out", metavar="FILE.onnx", type=file_path, required=True, help="the file to write"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    rcjax.export(arguments.model, arguments.out, host=arguments.host)
    return 0
