"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import _thread
import argparse
import contextlib
import logging
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import rcjax
from rcjax.cli import (
    audit,
    embed,
    export,
    importing,
    predict,
    process,
    repair,
    reproduce,
    retrieval,
    search,
    straighten,
    streams,
    train,
)
from rcjax.cli.arguments import help_page, loader_settings
from rcjax.core.errors import RcjaxError

_COMMANDS = (
    *(importing, audit, repair, export, straighten),
    *(predict, embed, search, train, retrieval, reproduce),
)
_DESCRIPTION = (
    "Make image models hold up when photos are turned, blurred or otherwise changed. The examples "
    "show the usual way: import a model, audit it to see what hurts it, repair that, and export "
    "the result. `rcjax COMMAND --help` explains each command."
)
_USUAL_WAY = (
    "rcjax import model.onnx --size 224 --mean 0.5 --std 0.5 --out mine/",
    "rcjax audit mine/ --data photos/ --out report/",
    "rcjax repair mine/ photos/ --against quarter-turns,blur --out fixed/",
    "rcjax export fixed/ --drop-in --out fixed.onnx",
)
_TRAINING = ("train", "reproduce")
_OUT_OF_MEMORY = "RESOURCE_EXHAUSTED|Out of memory"  # As XLA reports it.


def make_parser() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """The parser of the whole command line, and that of each command by its name."""
    parser = argparse.ArgumentParser(prog="rcjax", **help_page(_DESCRIPTION, _USUAL_WAY))
    parser.add_argument("--version", action="version", version=f"rcjax {rcjax.__version__}")
    commands = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True
    )
    for command in _COMMANDS:
        command.add_parser(commands)
    return parser, commands.choices


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parses a command line. Flags that set a config's keys are left in `overrides`."""
    parser, commands = make_parser()
    arguments, rest = parser.parse_known_args(argv)
    arguments.overrides = rest
    if rest and arguments.command not in _TRAINING:
        commands[arguments.command].error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    streams.prepare()
    arguments = parse(argv)

    process.prepare()
    settings = loader_settings(arguments)
    settings |= {} if arguments.command in _TRAINING else process.settings_without_training()
    warnings.filterwarnings("ignore", "Error .* compilation cache")  # It just compiles again.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Our own message follows.
    # After a failed read, Orbax leaves the other reads to fail noisily. We report the cause.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    logger, handler = logging.getLogger("rcjax"), _AboveProgressBars()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    hook, sys.unraisablehook = sys.unraisablehook, _repeat_lost_interrupt
    message = ""
    try:
        with process.environment(settings), _unwind_on_sigterm(arguments):
            status = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        return 141
    except (RcjaxError, OSError) as error:
        message = f"rcjax: error: {error}"
        return 1
    except (MemoryError, RuntimeError, ValueError) as error:
        if not (isinstance(error, MemoryError) or re.search(_OUT_OF_MEMORY, str(error))):
            raise
        message = "rcjax: error: Out of memory. Use a smaller batch, model or image size."
        return 1
    except _Terminated:
        message = "rcjax: terminated."
        return 128 + signal.SIGTERM
    except KeyboardInterrupt:
        message = "rcjax: interrupted."
        return 130
    finally:
        streams.finish(message)
        # Some of the reads that Orbax abandons fail only after this.
        sys.unraisablehook = _ignore_abandoned_reads if hook is sys.__unraisablehook__ else hook
        logger.removeHandler(handler)
        logger.propagate = True


class _Terminated(KeyboardInterrupt):
    pass


@contextlib.contextmanager
def _unwind_on_sigterm(arguments: argparse.Namespace) -> Iterator[None]:
    """Makes SIGTERM unwind as Ctrl-C does, which removes scratch files. Training saves instead."""

    def stop(*_: Any) -> None:
        raise _Terminated

    is_free = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    on_main_thread = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        if is_free and on_main_thread and arguments.command not in _TRAINING:
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, stop))
        yield


def _repeat_lost_interrupt(lost: Any) -> None:
    """Repeats a Ctrl-C that landed in JAX's callback for the garbage collector, and was dropped."""
    if number := {KeyboardInterrupt: signal.SIGINT, _Terminated: signal.SIGTERM}.get(lost.exc_type):
        threading.Timer(0.05, _thread.interrupt_main, [number]).start()
    else:
        _ignore_abandoned_reads(lost)


def _ignore_abandoned_reads(lost: Any) -> None:
    if (lost.exc_type, str(lost.exc_value)) != (RuntimeError, "Event loop is closed"):
        sys.__unraisablehook__(lost)


class _AboveProgressBars(logging.Handler):
    """Prints log messages without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if not getattr(record, "is_result", False):  # The command prints that to standard output.
            tqdm.write(self.format(record), file=sys.stderr)
