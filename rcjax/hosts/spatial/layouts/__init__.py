"""The ways in which detectors give their boxes, by the names that `--boxes` takes."""

from rcjax.hosts.spatial.layouts.detr import Detr
from rcjax.hosts.spatial.layouts.layout import Layout
from rcjax.hosts.spatial.layouts.xyxy import Xyxy
from rcjax.hosts.spatial.layouts.yolov5 import YoloV5
from rcjax.hosts.spatial.layouts.yolov8 import YoloV8
from rcjax.hosts.spatial.layouts.yolox import YoloX

LAYOUTS: dict[str, Layout] = {
    "yolox": YoloX(),
    "yolov5": YoloV5(),
    "yolov8": YoloV8(),
    "detr": Detr(),
    "xyxy": Xyxy(),
}
