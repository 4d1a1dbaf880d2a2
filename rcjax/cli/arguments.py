"""The arguments that several commands share."""

import argparse
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rcjax.core.environment import EXACT_PIXELS, WORKERS
from rcjax.core.errors import RcjaxError
from rcjax.core.outputs import Inputs, check_output
from rcjax.core.paths import as_path

_MODEL_HELP = (
    "a folder made by rcjax import, train or repair; a name on the Hugging Face hub, such as "
    "timm/resnet18.a1_in1k, or a folder downloaded from there; or an .onnx or .safetensors file"
)


def add_command(
    commands: argparse._SubParsersAction,
    name: str,
    *,
    help: str,
    description: str,
    examples: Sequence[str],
    **settings: Any,
) -> argparse.ArgumentParser:
    """Adds a command whose help ends with `examples`, each a whole line such as "rcjax ..."."""
    return commands.add_parser(name, help=help, **help_page(description, examples), **settings)


def help_page(description: str, examples: Sequence[str]) -> dict[str, Any]:
    """A parser's settings that wrap the description, and leave each example on one line."""
    heading = "examples:" if len(examples) > 1 else "example:"
    return {
        "description": textwrap.fill(description, 78, break_on_hyphens=False),
        "epilog": "\n  ".join([heading, *examples]),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
    }


def add_model(parser: argparse.ArgumentParser, nargs: str | None = None) -> None:
    parser.add_argument("model", metavar="MODEL", nargs=nargs, help=_MODEL_HELP)
    parser.add_argument(
        "--host", help="for lenses, or a repair with no copy of its host: where that is now"
    )


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", help="an image, or a folder of them at any depth"
    )


def add_csv_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="FILE.csv", type=file_path, help="the file to write (default: print it)"
    )


def add_exact(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--exact",
        action="store_true",
        help="give the model the very pixels that timm would; this is slower on large JPEGs",
    )


def loader_settings(arguments: argparse.Namespace) -> dict[str, str]:
    workers = getattr(arguments, "workers", None) or os.getenv(WORKERS) or "auto"
    return {WORKERS: workers} | ({EXACT_PIXELS: "1"} if getattr(arguments, "exact", False) else {})


def check_out(out: Path | None, kind: str, inputs: Inputs) -> None:
    """Also refuses an image's name, as `--out *.jpg` would take the first photo for the output."""
    from rcjax.data.files import has_image_suffix

    if out and has_image_suffix(out.name):
        raise RcjaxError(f"--out names the {kind} file to write, and {out} is an image's.")
    if out:
        check_output(out, inputs)


def path(text: str) -> Path:
    """An argparse type. It keeps our message, which argparse would replace with its own."""
    try:
        return as_path(text)
    except RcjaxError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def file_path(text: str) -> Path:
    """An argparse type that refuses a trailing slash, which a `Path` would drop."""
    try:
        return as_file(text)
    except RcjaxError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def as_file(text: str) -> Path:
    if text.endswith("/"):
        raise RcjaxError(f"{text} is a folder. Give the name of a file to write.")
    return as_path(text)


def config_overrides(flags: list[str]) -> dict[str, str]:
    """Reads --config.KEY=VALUE and --config.KEY VALUE."""
    overrides = {}
    words = iter(flags)
    for word in words:
        flag, equals, value = word.partition("=")
        if not flag.startswith("--config."):
            raise RcjaxError(f"Unknown argument {word!r}. Set a key with --config.KEY=VALUE.")
        if not equals and (value := next(words, "--")).startswith("--"):
            raise RcjaxError(f"{flag} needs a value: {flag}=VALUE.")
        overrides[flag.removeprefix("--config.")] = value
    return overrides
