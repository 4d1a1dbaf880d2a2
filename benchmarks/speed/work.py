"""What both sides of a comparison agree on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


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


def centred_logits(probabilities: np.ndarray) -> np.ndarray:
    """An untrained model's probabilities are all so alike that any two sides would agree."""
    logits = np.log(probabilities)
    return logits - logits.mean(axis=-1, keepdims=True)


def without_noise(norms: dict[str, Any]) -> dict[str, Any]:
    """Softmax ignores the bias of attention's keys, whose gradient is therefore only rounding."""
    return {name: norm for name, norm in norms.items() if not name.endswith("key/bias")}
