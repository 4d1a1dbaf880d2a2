"""ONNX Runtime, which folds the constants of imports, and checks imports and exports."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from rcjax.core.errors import RcjaxError

Run = Callable[[list[str], dict[str, np.ndarray]], list[np.ndarray]]

_CPU = ["CPUExecutionProvider"]
_WEIGHTS_FILE = "session.optimized_model_external_initializers_file_name"
# The other basic optimisers would merge or move the layers at which a network is tapped.
_OTHERS = """Level1_RuleBasedTransformer CommonSubexpressionElimination ConstantSharing
GeluFusionL1 LayerNormFusionL1 MatMulAddFusion ReshapeFusion TransposeOptimizer"""


class RunError(RcjaxError):
    """A graph fails on the input that it was given. It may run on another."""


def session_of(model: Path | bytes) -> Run:
    """Returns a function from the names of some outputs, and the inputs, to those outputs."""
    with _explained():
        session = onnxruntime.InferenceSession(model, _quiet_options(), _CPU)
    return _explained()(session.run)


def fold_constants(source: Path, folded: Path) -> None:
    """Writes a copy of a model, in which all that doesn't depend on the input is computed."""
    options = _quiet_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folded)
    options.add_session_config_entry(_WEIGHTS_FILE, f"{folded.name}.data")
    with _explained():
        onnxruntime.InferenceSession(source, options, _CPU, disabled_optimizers=_OTHERS.split())


def _quiet_options() -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return options


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Its errors share no base class.
        cause = " ".join(str(error).split())[:300]
        raise RunError(f"ONNX Runtime can't run it ({cause})") from error
