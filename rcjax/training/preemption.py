"""Lets a run finish its step when it is told to stop."""

import signal
import threading
from typing import Self


class Termination:
    """Notes SIGTERM instead of dying of it, from `defer` to the end of its `with` block.

    A program that handles the signal itself, or trains off the main thread, is left alone.
    """

    def __init__(self) -> None:
        self.requested = False

    def __enter__(self) -> Self:
        return self

    def defer(self) -> None:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._note)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Ends the process if it was asked to, with the status that the signal would have given."""
        if signal.getsignal(signal.SIGTERM) == self._note:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self.requested and not error_type:
            raise SystemExit(128 + signal.SIGTERM)

    def _note(self, *_: object) -> None:
        self.requested = True
