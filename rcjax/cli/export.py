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
        "written only if ONNX Runtime gives the same answers with it as `rcjax predict` does. "
        "Without --drop-in it takes uint8 pictures, and normalises them itself.",
        examples=["rcjax export fixed/ --drop-in --out fixed.onnx"],
    )
    add_model(parser)
    parser.add_argument(
        "--out", metavar="FILE.onnx", type=file_path, required=True, help="the file to write"
    )
    parser.add_argument(
        "--drop-in",
        action="store_true",
        help="keep the inputs, outputs and metadata of the ONNX file that was imported, so that "
        "this one can take its place; any other model takes normalised floats and gives logits",
    )
    parser.add_argument(
        "--static",
        action="store_true",
        help="with --drop-in, write a repair against turns without a loop, by trying every turn",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    form = {"drop_in": arguments.drop_in, "static": arguments.static}
    rcjax.export(arguments.model, arguments.out, host=arguments.host, **form)
    return 0
