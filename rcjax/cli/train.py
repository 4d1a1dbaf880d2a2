"""`rcjax train`."""

import argparse
import contextlib
import re
from typing import Any

import rcjax
from rcjax.cli.arguments import add_exact, config_overrides
from rcjax.cli.tables import format_results
from rcjax.core.errors import RcjaxError


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "train",
        help="train a model and score it on distorted images",
        description="Train a model and score it on distorted images. Run it again to resume.",
        usage="%(prog)s --config=NAME[:VARIANT,...] [--workdir=DIR] [--config.KEY=VALUE ...]",
        epilog="example: rcjax train --config=rccnn:finetune "
        "--config.model.pretrained=timm/resnet18.a1_in1k --config.data.source=photos/",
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
    parser.add_argument(
        "--profile", action="store_true", help="write a trace of ten steps in DIR/tensorboard"
    )
    parser.add_argument(
        "--check", action="store_true", help="only check the flags and the config, without the data"
    )
    add_exact(parser)
    parser.add_argument(
        "--workers",
        metavar="N",
        help="processes that load training images; 0 uses threads (default: auto)",
    )
    several = parser.add_argument_group("several machines", "Run the same command on each.")
    several.add_argument(
        "--detect-cluster", action="store_true", help="find the others through Slurm or Cloud TPU"
    )
    several.add_argument("--coordinator", metavar="HOST:PORT", help="or name process 0's address,")
    several.add_argument("--processes", type=int, metavar="N", help="the number of processes")
    several.add_argument("--process-id", type=int, metavar="I", help="and this one's, from 0")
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
        print(format_results(rcjax.train_and_evaluate(config, workdir, profile=arguments.profile)))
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
