"""ONNX Runtime, which imports and exports are checked against."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from rcjax.core.errors import RcjaxError

Run = Callable[[list[str], dict[str, np.ndarray]], list[np.ndarray]]

_IR_VERSION = 10  # `onnx` stamps files with versions that ONNX Runtime doesn't read yet.


def session_of(model: Any) -> Run:
    """From a path or a `ModelProto`, a function from outputs' names and inputs to those outputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if not isinstance(model, Path):
        model.ir_version = min(model.ir_version, _IR_VERSION)
        model = model.SerializeToString()
    session = _explained(onnxruntime.InferenceSession, model, options, ["CPUExecutionProvider"])
    return lambda outputs, inputs: _explained(session.run, outputs, inputs)


def _explained(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except MemoryError:
        raise
    except Exception as error:  # Its errors share no base class.
        cause = " ".join(str(error).split())[:300]
        raise RcjaxError(f"ONNX Runtime can't run it ({cause})") from error
