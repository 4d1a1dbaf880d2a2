"""Lets a run finish its step when it is told to stop."""

import signal
import threading
from typing import Any, Self

from rcjax.core import parallel


class Termination:
    """Notes SIGTERM instead of dying of it, from `defer` to the end of its `with` block.

    A program that handles the signal itself, or trains off the main thread, is left alone.
    """

    def __init__(self) -> None:
        self._signalled = self._stopping = False
        self._votes: Any = None

    def __enter__(self) -> Self:
        return self

    def defer(self) -> None:
        """Starts catching SIGTERM."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._note)

    def poll(self) -> None:
        """Asks whether any process got the signal. Call it before a step, or it waits for that."""
        if parallel.process_count() > 1:
            self._votes = parallel.in_any_process(self._signalled)

    def agreed(self) -> bool:
        """Whether to stop now. It is the same in every process, whichever got the signal."""
        self._stopping = self._signalled if self._votes is None else bool(self._votes)
        return self._stopping

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Ends the process if it was asked to, with the status that the signal would have given."""
        if signal.getsignal(signal.SIGTERM) == self._note:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if (self._signalled or self._stopping) and not error_type:
            raise SystemExit(128 + signal.SIGTERM)

    def _note(self, *_: object) -> None:
        self._signalled = True
