"""`rcjax train`."""

import argparse
import contextlib
import logging
import re
from typing import Any

import rcjax
from rcjax.cli.arguments import add_command, add_exact, config_overrides
from rcjax.cli.tables import format_results
from rcjax.core.errors import RcjaxError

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
    add = parser.add_argument_group(
        "several machines",
        "Run the same command on each, with --detect-cluster or the other three.",
    ).add_argument
    add("--detect-cluster", action="store_true", help="find the others through Slurm or Cloud TPU")
    add("--coordinator", metavar="HOST:PORT", help="the address of process 0, with a free port")
    add("--processes", type=int, metavar="N", help="the number of processes in all")
    add("--process-id", type=int, metavar="I", help="this process's number, from 0")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    cluster = _cluster(arguments)
    if arguments.check:
        from rcjax.papers.recipes import check_config

        check_config(_config(arguments))
        print("The config is valid.")
        return 0
    with cluster:  # Nothing may start JAX before this.
        from rcjax.training.workdir.claiming import default_workdir

        config = _config(arguments)
        workdir = arguments.workdir or default_workdir(arguments.config, config.seed)
        results = rcjax.train_and_evaluate(config, workdir, profile=arguments.profile)
        print(format_results(results), flush=True)
        logger.info("The model is in %s. The other commands take that as their MODEL.", workdir)
    return 0


def _cluster(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    from rcjax.core import parallel

    address, count, index = given = arguments.coordinator, arguments.processes, arguments.process_id
    if given == (None, None, None):
        return parallel.cluster(*given) if arguments.detect_cluster else contextlib.nullcontext()
    if arguments.detect_cluster or None in given:
        raise RcjaxError(
            "Give --detect-cluster alone, or all of --coordinator, --processes and --process-id."
        )
    if not re.fullmatch(r".+:\d+", address):
        raise RcjaxError(
            f"--coordinator is a host and a free port, such as node1:8476, not {address}."
        )
    if not 0 <= index < count:
        raise RcjaxError(f"--process-id counts from 0, and must be below --processes, {count}.")
    return parallel.cluster(*given)


def _config(arguments: argparse.Namespace) -> Any:
    from rcjax.data.workers import asked_workers
    from rcjax.training.config.settings import update_from_text, with_defaults

    asked_workers()  # Refused now, rather than once the workdir is made.
    config = with_defaults(rcjax.get_config(arguments.config))
    update_from_text(config, config_overrides(arguments.overrides))
    return config
