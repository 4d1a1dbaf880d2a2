"""Tells detectors and segmenters from classifiers, so that none is opened as its backbone."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from rcjax.hosts.importers.onnx.outputs import not_yet
from rcjax.hosts.importers.state_dicts import State

# In Transformers' classes and model types, and in torchvision's names.
_NAMES = {
    "a detector": r"(?i)ObjectDetection|detr|yolo|rcnn|^(retinanet|fcos|ssd|owlv|grounding.?dino)",
    "a segmenter": r"(?i)Segmentation|mask2?former|^(deeplab|fcn_|lraspp|u(per)?net|sam\d?$)",
}
# In the heads of those libraries, and of MMDetection, Ultralytics and segmentation_models.
_TENSORS = {
    "a detector": r"(rpn|roi_heads?|bbox_(head|predictor|embed)|regression_head|dfl)\.|anchors$",
    "a segmenter": r"(aux_classifier|(decode|segmentation)_head|classifier\.(0\.convs|cbr))\.",
}


def check_names(config: Mapping[str, Any], arch: str | None) -> None:
    """SegFormer's model type also has classifiers, so it is told by its class."""
    classes = config.get("architectures")
    names = [*(classes if isinstance(classes, list) else ()), config.get("model_type", "")]
    for name, kind in _matches(_NAMES, [*map(str, names), (arch or "").rpartition(":")[2]]):
        raise not_yet(f"its architecture, {name}, is {kind}")


def check_tensors(state: State) -> None:
    patterns = {kind: rf"(?<![^.])({pattern})" for kind, pattern in _TENSORS.items()}
    for name, kind in _matches(patterns, state):
        raise not_yet(f"it has the tensor {name}, so it is {kind}")
    for name in (n for n in state if n.endswith("classifier.4.weight") and state[n].ndim == 4):
        raise not_yet(f"its {name} scores each pixel, so it is a segmenter")


def _matches(patterns: Mapping[str, str], names: Iterable[str]) -> list[tuple[str, str]]:
    return [(name, kind) for name in names for kind, x in patterns.items() if re.search(x, name)]
