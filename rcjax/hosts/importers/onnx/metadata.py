"""What an ONNX file's metadata says about its input and its output."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

import onnx

from rcjax.core.errors import RcjaxError
from rcjax.core.schemas import mismatch
from rcjax.hosts.classes import numbered
from rcjax.hosts.importers.onnx.files import graph_digest
from rcjax.hosts.importers.onnx.outputs import not_yet
from rcjax.hosts.importers.settings import Settings
from rcjax.hosts.tasks import TASKS

# The mean and std for each value of Image.NominalPixelRange in ONNX's specification.
_PIXEL_RANGES = {
    "nominalrange_0_255": (0, 1 / 255),
    "nominalrange_16_235": (-16 / 219, 1 / 219),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (0.5, 0.5),
}
_ULTRALYTICS_KINDS = {
    **dict.fromkeys(("detect", "obb", "pose"), "a detector"),
    "segment": "a segmenter",
}


def stated_settings(model: onnx.ModelProto) -> Settings:
    texts = _texts(model)
    if model.producer_name == "rcjax":
        return _from_rcjax(texts)
    return _from_windows_ml(texts) | _from_ultralytics(texts)


def exported_from(model: onnx.ModelProto) -> str | None:
    """The digest of the network that `rcjax export` put in the graph, unless that was edited."""
    texts = _texts(model)
    is_intact = "graph" in texts and texts["graph"] == json.dumps(graph_digest(model))
    network = re.fullmatch('"([0-9a-f]{64})"', texts.get("network", ""))
    return network[1] if network and is_intact else None


def _texts(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key.lower(): entry.value for entry in model.metadata_props}


def _from_rcjax(texts: Mapping[str, str]) -> Settings:
    keys = texts.keys() & {*Settings.__annotations__, "named"}
    try:
        setup: Any = {key: json.loads(texts[key]) for key in keys}
    except ValueError as error:
        raise RcjaxError(f"its metadata is not JSON ({error}). Export it again") from error
    if mismatch(setup, Settings) or setup.get("task", "classes") not in TASKS:
        raise RcjaxError("its metadata is not as rcjax wrote it. Export it again")
    if not setup.pop("named", True):
        setup["classes"] = numbered(len(setup.get("classes", ())))
    return setup


def _from_windows_ml(texts: Mapping[str, str]) -> Settings:
    """Azure's Custom Vision writes these too."""
    setup = Settings()
    if pixel_format := texts.get("image.bitmappixelformat"):
        setup["bgr"] = pixel_format.lower().startswith("bgr")
    if scale := _PIXEL_RANGES.get(texts.get("image.nominalpixelrange", "").lower()):
        setup |= Settings(mean=[scale[0]], std=[scale[1]])
    return setup


def _from_ultralytics(texts: Mapping[str, str]) -> Settings:
    """Its values are Python's literals. It scales the short side, and keeps the centre."""
    if not texts.keys() >= {"task", "imgsz", "names"}:
        return Settings()
    if (task := texts["task"]) != "classify":
        kind = _ULTRALYTICS_KINDS.get(task, "no classifier")
        raise not_yet(f"its metadata says that its task is {task!r}, so it is {kind}")
    try:
        names, (size, *_) = ast.literal_eval(texts["names"]), ast.literal_eval(texts["imgsz"])
        classes, size = [str(names[index]) for index in range(len(names))], int(size)
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError) as error:
        raise RcjaxError("the names or imgsz in its metadata are damaged") from error
    return Settings(size=size, resize=size, mean=[0], std=[1], classes=classes, task="classes")
