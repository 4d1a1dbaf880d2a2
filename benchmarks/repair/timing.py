"""A repair's time against its host's, and its exported file against `predict`."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import rcjax

_BATCH = 16


def against_host(
    host: rcjax.Predictor, model: rcjax.Predictor, files: list[str], rounds: int
) -> str:
    """Decoding is included."""
    return _ratio(model.predict, host.predict, files, rounds)


def against_predict(
    model: rcjax.Predictor, file: Path, files: list[str], rounds: int
) -> dict[str, str]:
    """Both start from the files, and ONNX Runtime has its default settings."""
    session = onnxruntime.InferenceSession(file)

    def served(paths: list[str]) -> np.ndarray:
        squares = np.stack([model.preprocessing.fit(rcjax.read_image(path)) for path in paths])
        batches = np.split(squares, range(_BATCH, len(squares), _BATCH))
        return np.concatenate([session.run(["probabilities"], {"image": x})[0] for x in batches])

    equal = np.mean(abs(served(files) - model.predict(files)).max(axis=1) <= 1e-3)
    return {
        "export within 1e-3": f"{100 * equal:.1f}",
        "export's time": _ratio(served, model.predict, files, rounds),
    }


def _ratio(
    first: Callable[..., Any], second: Callable[..., Any], files: list[str], rounds: int
) -> str:
    """The two take turns, so a machine's slow spell hits both."""

    def seconds(run: Callable[..., Any], paths: list[str]) -> float:
        start = time.perf_counter()
        run(paths)
        return time.perf_counter() - start

    for run in (first, second):
        run(files[:2])  # Compiles.
    ratios = [seconds(first, files) / seconds(second, files) for _ in range(rounds)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
