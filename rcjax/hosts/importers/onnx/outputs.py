"""Chooses among an ONNX graph's outputs, and tells what kind the chosen one is."""

import math
import re
from collections.abc import Iterable, Mapping

import numpy as np

from rcjax.core.errors import RcjaxError, choose
from rcjax.hosts.importers.options import ImportOptions
from rcjax.hosts.tasks import EMBEDDING, Task
from rcjax.models.graph.structure import Structure

_SCORES = re.compile(r"(?i)logit|prob|score|softmax|class")
_FEATURES = re.compile(r"(?i)emb|feat|pooler|hidden|descriptor")
_AUXILIARY = re.compile(r"(?i)(?<![a-z])aux")
_BOXES = re.compile(r"(?i)box|(?<![a-z])det(s|ection|ect)?s?(?![a-z])")
_MASKS = re.compile(r"(?i)mask|seg")
# What exporters call an output that its author didn't name.
_UNNAMED = re.compile(r"(?i)^(y|\W*\d.*)$|out|pred|result|dense|fc|linear|gemm|add|identity|call")

Outputs = Mapping[str, np.ndarray | None]  # For one picture. None for what is not a tensor.


def not_yet(cause: str, way_out: str = "") -> RcjaxError:
    return RcjaxError(f"{cause}. rcjax can't use detectors or segmenters yet{way_out}")


def choose_output(outputs: Outputs, options: ImportOptions, task: Task | None) -> str:
    """The one that was asked for, or else the one that is plainly the model's answer."""
    if (asked := options.output) is not None:
        choose(outputs, asked, "output")
        return asked
    if len(outputs) == 1:
        return min(outputs)
    floats = {n: x for n, x in outputs.items() if x is not None and x.dtype.kind == "f"}
    vectors = [name for name, x in floats.items() if _is_vector(x)]
    if options.legacy:
        is_wanted = names_features if task is EMBEDDING else names_scores
        return max(vectors or outputs, key=is_wanted)
    for name, x in outputs.items():
        if x is not None and not _is_vector(x) and not names_features(name):
            way_out = f". To use just another output, give --output {' or '.join(vectors)}"
            raise _spatial_error(name, x.shape[1:], outputs, way_out * bool(vectors))
    main = [name for name in vectors or floats or outputs if not _AUXILIARY.search(name)]
    wanted = [name for name in main if names_features(name) == (task is EMBEDDING)] or main
    if len(wanted) != 1:
        raise RcjaxError(
            f"it has several outputs: {', '.join(outputs)}. Say which to use, with --output NAME"
        )
    return wanted[0]


def check_is_usable(graph: Structure, name: str, outputs: Iterable[str], task: Task | None) -> None:
    """It must be a vector, or a map of features that is to be averaged into one."""
    if not graph.spatial_axes(graph.output):
        return
    shape = graph.shapes[graph.output][1:]
    if not (names_features(name) or graph.ends_in_features()):
        raise _spatial_error(name, shape, outputs)
    if task is not EMBEDDING and (task or not names_features(name)):
        raise RcjaxError(
            f"its output {name!r} has the shape {shape} for one picture, so it is neither scores "
            "nor a vector. If it is a map of features, give --task embedding to average it"
        )


def check_could_be_logits(name: str) -> None:
    """A linear layer gives logits, values and embeddings alike. An author's name may mean any."""
    if not (_SCORES.search(name) or _UNNAMED.search(name)):
        raise RcjaxError(
            f"nothing says what its output {name!r} means. Give --task classes, labels, values or "
            "embedding"
        )


def names_scores(name: str) -> bool:
    return bool(_SCORES.search(name))


def names_features(name: str) -> bool:
    last = name.rstrip("/").rpartition("/")[2]
    return bool(_FEATURES.search(last)) and not _SCORES.search(last)


def _is_vector(x: np.ndarray) -> bool:
    return max(x.shape, default=1) == math.prod(x.shape) and x.size > 0


def _spatial_error(
    name: str, shape: tuple[int, ...], outputs: Iterable[str], way_out: str = ""
) -> RcjaxError:
    names = " ".join(outputs)
    is_mask = _MASKS.search(names) or (len(shape) > 2 and not _BOXES.search(names))
    kind = "a segmenter" if is_mask else "a detector"
    cause = f"its output {name!r} has the shape {shape} for one picture, as that of {kind} does"
    return not_yet(cause, way_out)
