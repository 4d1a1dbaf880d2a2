"""Reads metrics.jsonl."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypedDict

from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import METRICS
from rcjax.core.schemas import Count, edited_error, mismatch


class _Line(TypedDict):
    step: Count


def read_lines(lines: Iterable[bytes], file: object) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Each logged step's values, and its text. A last line that a kill cut short is left out."""
    for number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            values = json.loads(text)
        except ValueError as error:
            if not text.endswith(b"\n"):
                return
            raise edited_error(file, f"line {number} is not JSON") from error
        if fault := mismatch(values, _Line) or mismatch(values, dict[str, float]):
            raise edited_error(file, f"in line {number}, {fault}")
        yield values, text.removesuffix(b"\n") + b"\n"


def loss_curves(workdir: Path) -> dict[str, Any]:
    """The "train" and "test" losses, as lists of [step, loss], under "history"."""
    file = workdir / METRICS
    if not file.is_file():
        raise RcjaxError(f"{workdir} has no {METRICS}. Only a workdir has a training history.")
    lines = [line for line, _ in read_lines(file.read_bytes().splitlines(keepends=True), file)]
    trained = "classification" if any("classification" in line for line in lines) else "loss"
    return {
        "history": {
            phase: [[line["step"], line[key]] for line in lines if key in line]
            for phase, key in {"train": trained, "test": "test_loss"}.items()
        }
    }
