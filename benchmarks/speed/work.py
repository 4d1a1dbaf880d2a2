"""What both sides of a comparison agree on."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Work(NamedTuple):
    """A job, ready to time.

    Attributes:
      run: does the job once, and may return before the device has.
      values: the first run's results by name, for the other side's to be checked against.
      inputs: from our side, the weights, images and random draws that the other must use.
    """

    run: Callable[[], Any]
    values: Callable[[], dict[str, Any]] = dict
    inputs: Callable[[], dict[str, Any]] = dict
