"""ONNX Runtime, which runs imported graphs, folds their constants, and checks exports."""

import contextlib
import copy
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime

from rcjax.core.backends import gpu_number
from rcjax.core.errors import RcjaxError

_LARGEST_IN_MEMORY = 1_900_000_000  # Bytes of weights. A protocol buffer ends at 2**31.
_CPU, _CUDA = ["CPUExecutionProvider"], "CUDAExecutionProvider"
_WEIGHTS_FILE = "session.optimized_model_external_initializers_file_name"
# The other basic optimisers would merge or move the layers at which a network is tapped.
_OTHERS = """Level1_RuleBasedTransformer CommonSubexpressionElimination ConstantSharing
GeluFusionL1 LayerNormFusionL1 MatMulAddFusion ReshapeFusion TransposeOptimizer"""


class RunError(RcjaxError):
    """A graph fails on the input that it was given. It may run on another."""


class Session(NamedTuple):
    """`run` takes the names of some outputs, and the inputs. `outputs` have inferred types."""

    run: Callable[[Sequence[str], dict[str, np.ndarray]], list[Any]]
    outputs: list[Any]


def session_of(
    model: onnx.ModelProto, *, plain: bool = False, threads: int = 0, may_use_gpu: bool = False
) -> Session:
    """A `plain` session isn't optimised. By default it has a thread for each core."""
    options, providers = _quiet_options(), [*(_gpu_provider() if may_use_gpu else ()), *_CPU]
    options.intra_op_num_threads = threads
    if plain:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with _explained(), _serialised(model) as source:
        session = onnxruntime.InferenceSession(source, options, providers, enable_fallback=False)
    return Session(_explained()(session.run), session.get_outputs())


def _gpu_provider() -> list[tuple[str, dict[str, int]]]:
    """JAX's GPU, if it has one and this is the build of ONNX Runtime for CUDA."""
    if (number := gpu_number()) is None or _CUDA not in onnxruntime.get_available_providers():
        return []
    onnxruntime.preload_dlls()  # It doesn't look among pip's packages by itself.
    return [(_CUDA, {"device_id": number, "use_tf32": 0})]  # Imports are checked against it.


@contextlib.contextmanager
def _serialised(model: onnx.ModelProto) -> Iterator[bytes | Path]:
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) < _LARGEST_IN_MEMORY:
        yield model.SerializeToString()
        return
    with tempfile.TemporaryDirectory(prefix="rcjax-", ignore_cleanup_errors=True) as scratch:
        onnx.save(copy.deepcopy(model), file := Path(scratch, "m.onnx"), save_as_external_data=True)
        yield file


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
