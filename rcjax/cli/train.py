"""`rcjax train`."""

import argparse
import logging
from typing import Any

import rcjax
from rcjax.cli.arguments import add_command, add_exact, config_overrides
from rcjax.cli.cluster import add_cluster, cluster
from rcjax.cli.tables import format_results

logger = logging.getLogger(__name__)


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = add_command(
        commands,
        "train",
        help="train or fine-tune a model, and score it on changed images",
        description="Train or fine-tune a model, and score it on turned, shifted or scaled images. "
        "A config holds the settings, and --config.KEY=VALUE changes one of them. Run the same "
        "command again to resume.",
        examples=[
            "rcjax train --config=rccnn",
            "rcjax train --config=rccnn:cifar10 --config.data.source=photos/",
            "rcjax train --config=rccnn:finetune --config.model.pretrained=timm/resnet18.a1_in1k "
            "--config.data.source=photos/ --workdir=tuned/",
        ],
        usage="%(prog)s --config=NAME[:VARIANT,...] [--workdir=DIR] [--config.KEY=VALUE ...]",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--config",
        required=True,
        metavar="NAME",
        help="rccnn or lenses, which by themselves train on the digits that rcjax ships, or the "
        "path of a config file. Variants follow a colon, as in rccnn:finetune",
    )
    add(
        "--workdir",
        metavar="DIR",
        help="the folder for the model and its results (default: runs/NAME-VARIANTS-seedN)",
    )
    add("--profile", action="store_true", help="write a trace of ten steps in DIR/tensorboard")
    add("--check", action="store_true", help="only check the flags and the config; read no data")
    add_exact(parser)
    add(
        "--workers",
        metavar="N",
        help="how many processes load training images; 0 uses threads (default: auto)",
    )
    add_cluster(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    processes = cluster(arguments)
    if arguments.check:
        from rcjax.papers.recipes import check_config

        check_config(_config(arguments))
        print("The config is valid.")
        return 0
    with processes:
        from rcjax.training.workdir.claiming import default_workdir

        config = _config(arguments)
        workdir = arguments.workdir or default_workdir(arguments.config, config.seed)
        results = rcjax.train_and_evaluate(config, workdir, profile=arguments.profile)
        print(format_results(results), flush=True)
        logger.info("The model is in %s. The other commands take that as their MODEL.", workdir)
    return 0


def _config(arguments: argparse.Namespace) -> Any:
    from rcjax.data.workers import asked_workers
    from rcjax.training.config.settings import update_from_text, with_defaults

    asked_workers()  # Refused now, rather than once the workdir is made.
    config = with_defaults(rcjax.get_config(arguments.config))
    update_from_text(config, config_overrides(arguments.overrides))
    return config
