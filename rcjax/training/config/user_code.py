"""Config keys that may name a function of the user's own, as FILE.py:NAME."""

import hashlib
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rcjax.core.errors import RcjaxError, choose


def choose_function(
    built_in: Mapping[str, Callable[..., Any]], value: str, key: str
) -> Callable[..., Any]:
    """The built-in function called `value`, or the user's own if that is FILE.py:NAME.

    This runs the file, so it is for training alone: opening a model must never get here.
    """
    file, _, name = value.rpartition(":")
    if not file.endswith(".py"):
        return choose(built_in, value, key)
    if not Path(file).is_file():
        raise RcjaxError(f"{key} names {file}, which does not exist.")
    function = runpy.run_path(file).get(name)
    if not callable(function):
        raise RcjaxError(f"{key} names {name!r}, which is not a function in {file}.")
    return function


def code_facts(config: ConfigDict) -> dict[str, str]:
    """A digest of the user's loss file, for data.json, so that an edit to it is noticed."""
    file = Path(str(config.method.get("loss", "")).rpartition(":")[0])
    if file.suffix != ".py" or not file.is_file():
        return {}
    return {"loss_file": hashlib.sha256(file.read_bytes()).hexdigest()}
