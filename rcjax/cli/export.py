"""`rcjax export`."""

import argparse

import rcjax
from rcjax.cli.arguments import add_command, add_model, file_path


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = add_command(
        commands,
        "export",
        help="write a model as ONNX, to serve it without rcjax",
        description="Write a model as one ONNX file, to serve it without rcjax. The file is "
        "written only if ONNX Runtime gives the same answers with it as `rcjax predict` does. It "
        "takes uint8 pictures, and normalises them itself.",
        examples=["rcjax export fixed/ --out fixed.onnx"],
    )
    add_model(parser)
    parser.add_argument(
        "--out", metavar="FILE.onnx", type=file_path, required=True, help="the file to write"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    rcjax.export(arguments.model, arguments.out, host=arguments.host)
    return 0
