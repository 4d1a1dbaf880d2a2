"""Keeps Orbax, Grain and TFDS from configuring the logging of the program that uses rcjax."""

import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def root_logger_kept() -> Iterator[None]:
    """Gives the root logger a handler for the block, so that absl doesn't call `basicConfig`.

    The program's own call to that would then do nothing.
    """
    with contextlib.ExitStack() as stack:
        if not logging.root.handlers and logging.lastResort:
            logging.root.addHandler(logging.lastResort)
            stack.callback(logging.root.removeHandler, logging.lastResort)
        yield
