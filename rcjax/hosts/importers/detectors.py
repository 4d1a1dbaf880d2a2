"""Tells detectors and segmenters from classifiers, so that none is opened as its backbone."""

import re
from collections.abc import Mapping
from typing import Any

from rcjax.core.errors import RcjaxError
from rcjax.hosts.importers.settings import Settings
from rcjax.hosts.importers.state_dicts import State
from rcjax.hosts.spatial.layouts import LAYOUTS

# In Transformers' classes and model types, and in torchvision's names.
_NAMES = re.compile(
    r"(?i)ObjectDetection|detr|yolo|rcnn|^(retinanet|fcos|ssd|owlv|grounding.?dino)"
    r"|Segmentation|mask2?former|^(deeplab|fcn_|lraspp|u(per)?net|sam\d?$)"
)
# In the heads of those libraries, and of MMDetection, Ultralytics and segmentation_models.
_TENSORS = re.compile(
    r"(?<![^.])((rpn|roi_heads?|bbox_(head|predictor|embed)|regression_head|dfl)\.|anchors$"
    r"|(aux_classifier|(decode|segmentation)_head|classifier\.(0\.convs|cbr))\.)"
)
AS_RAW = ". To compare its outputs only by their distance, give --task raw"
WITH_TASK = (
    f". For a detector give --boxes {'|'.join(LAYOUTS)}, for a segmenter --task masks, and for any "
    "other output --task raw"
)
_BY_ONNX = ". Export it to ONNX, and import that with --task boxes or --task masks"


def unsupported(sign: str, way_out: str = _BY_ONNX) -> RcjaxError:
    return RcjaxError(f"{sign}, like a detector or a segmenter{way_out}")


def spatial_head(config: Mapping[str, Any]) -> Settings:
    """The task and the layout of a Transformers detector or segmenter, if rcjax knows them."""
    classes = config.get("architectures")
    name = str(classes[0]) if isinstance(classes, list) and classes else ""
    if re.fullmatch(r"(Detr|Yolos|TableTransformer)ForObjectDetection", name):
        return Settings(task="boxes", boxes="detr")
    return Settings(task="masks") if name.endswith("ForSemanticSegmentation") else Settings()


def check_names(config: Mapping[str, Any], arch: str | None) -> None:
    classes = config.get("architectures")  # SegFormer's model type also has classifiers.
    names = [*(classes if isinstance(classes, list) else ()), config.get("model_type", "")]
    for name in filter(_NAMES.search, [*map(str, names), (arch or "").rpartition(":")[2]]):
        raise unsupported(f"its architecture is {name}")


def check_tensors(state: State) -> None:
    for name, x in state.items():
        if _TENSORS.search(name) or (name.endswith("classifier.4.weight") and x.ndim == 4):
            raise unsupported(f"it has the tensor {name}")
