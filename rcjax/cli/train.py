"""`rcjax train`."""

import argparse

import rcjax
from rcjax.cli.tables import format_results
from rcjax.errors import RcjaxError


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "train",
        help="train a model and score it on distorted images",
        description="Train a model and score it on distorted images. Run it again to resume.",
        usage="%(prog)s --config=NAME[:VARIANT,...] [--workdir=DIR] [--config.KEY=VALUE ...]",
        epilog="example: rcjax train --config=rccnn:cifar10,conv --config.data.source=photos/",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config",
        required=True,
        metavar="NAME",
        help="rccnn, lenses, or the path of a config file",
    )
    parser.add_argument(
        "--workdir", metavar="DIR", help="the run's folder (default: runs/NAME-VARIANTS-seedN)"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from rcjax.experiment.config import update_from_text, with_defaults
    from rcjax.experiment.workdir import default_workdir

    config = with_defaults(rcjax.get_config(arguments.config))
    update_from_text(config, _overrides(arguments.overrides))
    workdir = arguments.workdir or default_workdir(arguments.config, config.seed)
    print(format_results(rcjax.train_and_evaluate(config, workdir)))
    return 0


def _overrides(flags: list[str]) -> dict[str, str]:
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
