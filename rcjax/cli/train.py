"""`rcjax train`."""

import argparse

import rcjax
from rcjax.cli.arguments import config_overrides
from rcjax.cli.tables import format_results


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
    update_from_text(config, config_overrides(arguments.overrides))
    workdir = arguments.workdir or default_workdir(arguments.config, config.seed)
    print(format_results(rcjax.train_and_evaluate(config, workdir)))
    return 0
