"""Chooses among an ONNX graph's outputs, and tells what kind the chosen one is."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from rcjax.core.errors import RcjaxError, choose
from rcjax.hosts.importers.detectors import WITH_TASK, unsupported
from rcjax.hosts.importers.options import ImportOptions
from rcjax.hosts.tasks import EMBEDDING, Task
from rcjax.models.graph.structure import Structure

_SCORES = re.compile(r"(?i)logit|prob|score|softmax|class")
_FEATURES = re.compile(r"(?i)emb|feat|pooler|hidden|descriptor")
_AUXILIARY = re.compile(r"(?i)(?<![a-z])aux")
# What exporters call an output that its author didn't name.
_UNNAMED = re.compile(r"(?i)^(y|\W*\d.*)$|out|pred|result|dense|fc|linear|gemm|add|identity|call")


def choose_output(results: Mapping[str, Any], options: ImportOptions, task: Task | None) -> str:
    """Returns the output that was asked for, or else the one that is plainly the answer.

    `results` has a sample of each output, or None if that is not a tensor of numbers.
    """
    if (asked := options.output) is not None:
        choose(results, asked, "output")
        return asked
    if len(results) == 1:
        return min(results)
    tensors = {name: x for name, x in results.items() if isinstance(x, np.ndarray)}
    floats = [name for name, x in tensors.items() if x.dtype.kind == "f"]
    vectors = [name for name in floats if _is_vector(tensors[name])]
    if options.legacy:
        is_wanted = names_features if task is EMBEDDING else names_scores
        return max(vectors or results, key=is_wanted)
    for name, x in tensors.items():
        if not _is_vector(x) and not names_features(name):
            way_out = f". To use just another output, give --output {' or '.join(vectors)}"
            raise _spatial_error(name, x.shape[1:], way_out * bool(vectors))
    main = [name for name in vectors or floats or results if not is_auxiliary(name)]
    wanted = [name for name in main if names_features(name) == (task is EMBEDDING)] or main
    if len(wanted) != 1:
        raise RcjaxError(
            f"it has several outputs: {', '.join(results)}. Say which to use, with --output NAME"
        )
    return wanted[0]


def check_is_usable(graph: Structure, name: str, task: Task | None) -> None:
    """Refuses an output unless it is a vector, or a map of features to be averaged."""
    if not graph.spatial_axes(graph.output):
        return
    shape = graph.shapes[graph.output][1:]
    if not (names_features(name) or graph.ends_in_features()):
        raise _spatial_error(name, shape)
    if task is not EMBEDDING and (task or not names_features(name)):
        raise RcjaxError(
            f"its output {name!r} has the shape {shape} for one picture, so it is neither scores "
            "nor a vector. If it is a map of features, give --task embedding to average it"
        )


def check_could_be_logits(name: str) -> None:
    """Refuses a linear output with a name of its own, which may as well mean values or features."""
    if not (_SCORES.search(name) or _UNNAMED.search(name)):
        raise RcjaxError(
            f"nothing says what its output {name!r} means. Give --task classes, labels, values, "
            "embedding or raw"
        )


def is_auxiliary(name: str) -> bool:
    return bool(_AUXILIARY.search(name))


def names_scores(name: str) -> bool:
    return bool(_SCORES.search(name))


def names_features(name: str) -> bool:
    last = name.rstrip("/").rpartition("/")[2]
    return bool(_FEATURES.search(last)) and not _SCORES.search(last)


def _is_vector(x: np.ndarray) -> bool:
    return max(x.shape, default=1) == x.size > 0


def _spatial_error(name: str, shape: tuple[int, ...], way_out: str = "") -> RcjaxError:
    sign = f"its output {name!r} has the shape {shape} for one picture"
    return unsupported(sign, WITH_TASK + way_out)
