"""The one reader of metrics.jsonl."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, TypedDict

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
