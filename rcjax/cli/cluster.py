"""How a command joins the other processes of a job."""

import argparse
import contextlib
import re

import rcjax
from rcjax.cli.output import fail_if_broken
from rcjax.core.errors import RcjaxError


def add_cluster(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "several machines",
        "Run the same command on each, with --detect-cluster or the next three.",
    ).add_argument
    add("--detect-cluster", action="store_true", help="find the others through Slurm or Cloud TPU")
    add("--coordinator", metavar="HOST:PORT", help="the address of process 0, with a free port")
    add("--processes", type=int, metavar="N", help="the number of processes in all")
    add("--process-id", type=int, metavar="I", help="this process's number, from 0")
    add(
        "--local-device-ids",
        type=_numbers,
        metavar="I,...",
        help="this process's GPUs, if another process shares its machine (default: all)",
    )


def _numbers(text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]+(,[0-9]+)*", text):
        raise argparse.ArgumentTypeError(f"give the GPUs' numbers, such as 0 or 2,3, not {text!r}")
    return list(map(int, text.split(",")))


def cluster(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    """Checks the flags at once. Nothing may start JAX before the result is entered."""
    from rcjax.core import parallel

    address, count, index = given = arguments.coordinator, arguments.processes, arguments.process_id
    gpus = arguments.local_device_ids
    if given == (None, None, None):
        if arguments.detect_cluster:
            return parallel.cluster(*given, gpus)
        if gpus:
            raise RcjaxError(
                "--local-device-ids is for one of several processes. To pick the GPUs of a single "
                "one, set CUDA_VISIBLE_DEVICES."
            )
        return contextlib.nullcontext()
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
    return parallel.cluster(*given, gpus)


def assist(model: "rcjax.Predictor", paths: list[str]) -> int:
    """Runs the model on this process's share of the files, for the first process to write."""
    from rcjax.data.streaming import SkippedImages
    from rcjax.hosts.predictor import predict_files

    for _ in predict_files(model, paths, skipped := SkippedImages(), shared=True):
        pass
    fail_if_broken(skipped.names(), len(paths))
    return 0
