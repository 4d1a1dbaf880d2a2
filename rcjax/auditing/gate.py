"""Whether the scores are high enough for a user's own checks."""

import numbers
from collections.abc import Mapping
from typing import Any

from rcjax.auditing.reading import change_rows, shippings
from rcjax.core.errors import RcjaxError


def as_threshold(value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise RcjaxError(f"fail_under is a score from 0 to 1, such as 0.7, not {value!r}.")
    return float(value)


def gate(report: Mapping[str, Any], least: float) -> dict[str, Any]:
    """A host is exempt if its repair is audited too, as it is there only for comparison."""
    hosts = {shipping["host"] for shipping in shippings(report)}
    below = [
        {"model": model["name"], "change": row.name, "score": row.score}
        for model in report["models"]
        if model["name"] not in hosts
        for row in change_rows(model)
        if round(row.score - least, 9) < 0
    ]
    return {"fail_under": least, "passed": not below, "below": below}
