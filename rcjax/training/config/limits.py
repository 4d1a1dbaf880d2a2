"""The schema of a config. Each key has the type of its default, and the values declared here."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from rcjax.changes.change import one_of
from rcjax.changes.names import parse_changes
from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.core.counts import MAX_SIDE
from rcjax.core.errors import RcjaxError, explained
from rcjax.models import MODELS
from rcjax.training.config.settings import flatten, with_defaults


class Limit(NamedTuple):
    wanted: str
    holds: Callable[[Any], bool]


def _number(wanted: str, holds: Callable[[float], bool]) -> Limit:
    def is_finite(x: Any) -> bool:
        return isinstance(x, int) or (isinstance(x, float) and math.isfinite(x))

    return Limit(wanted, lambda x: is_finite(x) and holds(x))


def _up_to(most: int) -> Limit:
    return _number(f"above 0 and at most {most:,}", lambda x: 0 < x <= most)


def _per_colour(each: Limit) -> Limit:
    wanted = f"one value, or one each for red, green and blue, {each.wanted}"
    return Limit(wanted, lambda values: len(values) in (1, 3) and all(map(each.holds, values)))


def _one_of(names: Iterable[str]) -> Limit:
    return Limit(f"one of {', '.join(names)}", lambda name: name in names)


_SEED = _number("from 0 to 2**32 - 1", lambda x: 0 <= x < 2**32)
_POSITIVE = _number("above 0", lambda x: x > 0)
_NOT_NEGATIVE = _number("0 or more", lambda x: x >= 0)
_SHARE = _number("between 0 and 1", lambda x: 0 < x < 1)

NAMING_CHANGES = ("method.transform", "eval.distortions", "eval.monitor")

# Any other number must be positive. A section's limit covers its keys.
_LIMITS: dict[str, Limit] = {
    **dict.fromkeys(("seed", "data.split_seed"), _SEED),
    **dict.fromkeys(("data.size", "data.crop", "host.size"), _up_to(MAX_SIDE)),
    **dict.fromkeys(("model.width", "host.width"), _up_to(4_096)),
    **dict.fromkeys(("train.batch_size", "host.batch_size"), _up_to(131_072)),
    **dict.fromkeys(("train.steps", "host.steps"), _up_to(2**31 - 1)),
    "data.mean": _per_colour(_number("from 0 to 255", lambda x: 0 <= x <= 255)),
    "data.std": _per_colour(_POSITIVE),
    "data.test_fraction": _SHARE,
    "eval.repeats": _up_to(10_000),
    "eval.split": _one_of(("test", "validation")),
    "host.transform": _one_of(TRAIN_TRANSFORMS),
    "method.cache_gb": _NOT_NEGATIVE,
    "method.consistency": _one_of(("conv+fc", "conv", "fc", "none")),
    "method.groups": _up_to(1_024),
    "method.name": _one_of(("lenses", "xlayer", "dataaug", "orn", "rp_rf")),
    "method.overshoot": _NOT_NEGATIVE,
    "method.start": _one_of(("random", "identity")),
    "method.strength": _NOT_NEGATIVE,
    "method.upright_prior": _SHARE,
    "method.views": _number("1 or 2", lambda x: x in (1, 2)),
    "method.weights": _NOT_NEGATIVE,
    "model.baseline": _one_of(("none", "si", "st", "ti")),
    "model.dtype": _one_of(("float32", "bfloat16")),
    "model.name": _one_of(MODELS),
    "optimizer.momentum": _number("at least 0 and below 1", lambda x: 0 <= x < 1),
    "optimizer.name": _one_of(("adam", "ranger", "sgd")),
    "optimizer.schedule": _one_of(("cosine", "step", "constant")),
    "optimizer.warmup": _number("from 0 to 1", lambda x: 0 <= x <= 1),
    "optimizer.weight_decay": _NOT_NEGATIVE,
}


def check_limits(config: ConfigDict) -> None:
    for key, value in flatten(config).items():
        default = None if isinstance(value, str | bool) else _POSITIVE
        limit = _LIMITS.get(key) or _LIMITS.get(key.rpartition(".")[0], default)
        if limit and value is not None and not limit.holds(value):
            raise RcjaxError(f"{key} must be {limit.wanted}, not {value!r}.")
        if key in NAMING_CHANGES and (value or key != "eval.distortions"):
            with explained(f"Can't use {key}"):
                one_of(parse_changes(value).values())


def validated(config: ConfigDict | dict[str, Any]) -> ConfigDict:
    """A copy that has every key of its experiment, each of the right type and within its limits."""
    complete = with_defaults(config)
    check_limits(complete)
    return complete
