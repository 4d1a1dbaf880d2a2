"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import argparse
import logging
import os
import sys
import warnings
from collections.abc import Sequence

import platformdirs

import rcjax
from rcjax.cli import audit, embed, predict, repair, reproduce, retrieval, search, train
from rcjax.errors import RcjaxError


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    parser = argparse.ArgumentParser(prog="rcjax", description=rcjax.__doc__.splitlines()[0])
    parser.add_argument("--version", action="version", version=f"rcjax {rcjax.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for command in (train, repair, audit, predict, embed, search, retrieval, reproduce):
        command.add_parser(commands)
    arguments, rest = parser.parse_known_args(argv)
    arguments.overrides = rest
    if rest and arguments.command not in ("train", "reproduce"):
        commands.choices[arguments.command].error(f"unrecognized arguments: {' '.join(rest)}")

    # JAX reads these when it is imported. A program that imports rcjax keeps its own settings.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("rcjax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    warnings.filterwarnings("ignore", "Error .* compilation cache")  # It just compiles again.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Our own message follows.
    logger, handler = logging.getLogger("rcjax"), _AboveProgressBars()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        return arguments.run(arguments)
    except (RcjaxError, OSError) as error:
        print(f"rcjax: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("rcjax: interrupted.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), file=sys.stderr)
