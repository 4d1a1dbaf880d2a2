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
from rcjax.hosts.importers.detectors import AS_RAW, unsupported
from rcjax.hosts.importers.onnx.files import graph_digest
from rcjax.hosts.importers.settings import Settings
from rcjax.hosts.spatial.layouts import LAYOUTS
from rcjax.hosts.tasks import RAW, TASKS, Task

# The mean and std for each value of Image.NominalPixelRange in ONNX's specification.
_PIXEL_RANGES = {
    "nominalrange_0_255": (0, 1 / 255),
    "nominalrange_16_235": (-16 / 219, 1 / 219),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (0.5, 0.5),
}
# A drop-in file's metadata is its original's, so its settings are in a node's doc string.
_NOTE = "Settings for rcjax:"


def stated_settings(model: onnx.ModelProto, task: Task | None) -> Settings:
    """`task` is the one that the user gave."""
    texts = _texts(model)
    if note := _note(model):
        return _from_rcjax(note)
    if model.producer_name == "rcjax":
        return _from_rcjax(texts)
    return _from_windows_ml(texts) | _from_ultralytics(texts, task)


def add_note(model: onnx.ModelProto, settings: Mapping[str, Any]) -> None:
    for node in model.graph.node:
        if node.doc_string.startswith(_NOTE):
            node.ClearField("doc_string")
    lines = (f"{key}={json.dumps(value)}" for key, value in settings.items())
    first = next(node for node in model.graph.node if not node.doc_string)
    first.doc_string = "\n".join([_NOTE, *lines])


def noted_output(model: onnx.ModelProto) -> str | None:
    try:
        name = json.loads(_note(model).get("output", "null"))
    except ValueError:
        return None
    return name if isinstance(name, str) else None


def _note(model: onnx.ModelProto) -> dict[str, str]:
    note = next((x.doc_string for x in model.graph.node if x.doc_string.startswith(_NOTE)), "")
    return {key: text for key, _, text in (line.partition("=") for line in note.split("\n")[1:])}


def labels_of(model: onnx.ModelProto) -> Settings:
    """Reads the names that a ZipMap, or a classifier of `ai.onnx.ml`, gives its classes."""
    found = {
        tuple(x.decode() for x in each.strings) or tuple(map(str, each.ints))
        for node in model.graph.node
        for each in node.attribute
        if each.name.startswith("classlabels_")
    }
    return Settings(classes=found.pop()) if len(found) == 1 else Settings()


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
        settings: Any = {key: json.loads(texts[key]) for key in keys}
    except ValueError as error:
        raise RcjaxError(f"its metadata is not JSON ({error}). Export it again") from error
    if mismatch(settings, Settings) or not _is_known(settings):
        raise RcjaxError("its metadata is not as rcjax wrote it. Export it again")
    if not settings.pop("named", True):
        settings["classes"] = numbered(len(settings.get("classes", ())))
    return settings


def _is_known(settings: Settings) -> bool:
    return settings.get("task", "classes") in TASKS and settings.get("boxes", "xyxy") in LAYOUTS


def _from_windows_ml(texts: Mapping[str, str]) -> Settings:
    """Reads the keys in ONNX's specification, which Azure's Custom Vision also writes."""
    settings = Settings()
    if pixel_format := texts.get("image.bitmappixelformat"):
        settings["bgr"] = pixel_format.lower().startswith("bgr")
    if scale := _PIXEL_RANGES.get(texts.get("image.nominalpixelrange", "").lower()):
        settings |= Settings(mean=[scale[0]], std=[scale[1]])
    return settings


def _from_ultralytics(texts: Mapping[str, str], task: Task | None) -> Settings:
    """Reads Ultralytics' keys, whose values are Python's literals."""
    is_yolov5 = texts.keys() == {"stride", "names"}  # Its own repository writes no others.
    if not (is_yolov5 or texts.keys() >= {"task", "imgsz", "names"}):
        return Settings()
    if texts.get("task", "detect") not in ("classify", "detect") and task is not RAW:
        raise unsupported(f"its metadata says that its task is {texts['task']!r}", AS_RAW)
    try:
        names = ast.literal_eval(texts["names"])
        settings = Settings(mean=[0], std=[1], classes=[str(names[i]) for i in range(len(names))])
        if not is_yolov5:
            sides = ast.literal_eval(texts["imgsz"])
            settings["size"] = size = int(sides[0]), int(sides[-1])
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError) as error:
        raise RcjaxError("the names or imgsz in its metadata are damaged") from error
    if texts.get("task") == "classify":
        return settings | Settings(resize=min(size), task="classes")
    is_end_to_end = (
        texts.get("end2end") == "True"
        or "'nms': True" in texts.get("args", "")
        or "YOLOv10" in texts.get("description", "")
    )
    layout = "yolov5" if is_yolov5 else "xyxy" if is_end_to_end else "yolov8"
    return settings | Settings(task="boxes", boxes=layout, letterbox=114, interpolation="opencv")
