"""The values that numeric config keys may take."""

import math
from collections.abc import Callable

from ml_collections import ConfigDict

from rcjax.errors import RcjaxError
from rcjax.experiment.config import flatten

Limit = tuple[str, Callable[[float], bool]]

_POSITIVE: Limit = ("above 0", lambda x: x > 0)
_NOT_NEGATIVE: Limit = ("0 or more", lambda x: x >= 0)
_SHARE: Limit = ("between 0 and 1", lambda x: 0 < x < 1)
_SEED: Limit = ("from 0 to 2**32 - 1", lambda x: 0 <= x < 2**32)

# Every other number must be positive. A section's limit covers its keys.
_LIMITS: dict[str, Limit] = {
    "seed": _SEED,
    "data.split_seed": _SEED,
    "data.mean": ("from 0 to 255", lambda x: 0 <= x <= 255),
    "data.test_fraction": _SHARE,
    "method.upright_prior": _SHARE,
    "method.views": ("1 or 2", lambda x: x in (1, 2)),
    "method.strength": _NOT_NEGATIVE,
    "method.weights": _NOT_NEGATIVE,
    "method.overshoot": _NOT_NEGATIVE,
    "method.cache_gb": _NOT_NEGATIVE,
    "optimizer.momentum": ("at least 0 and below 1", lambda x: 0 <= x < 1),
    "optimizer.weight_decay": _NOT_NEGATIVE,
}


def check_limits(config: ConfigDict) -> None:
    for key, value in flatten(config).items():
        if value is None or isinstance(value, str | bool):
            continue
        wanted, holds = _LIMITS.get(key) or _LIMITS.get(key.rpartition(".")[0], _POSITIVE)
        for number in value if isinstance(value, tuple) else [value]:
            if not (isinstance(number, int | float) and math.isfinite(number) and holds(number)):
                raise RcjaxError(f"{key} must be {wanted}, not {value!r}.")
