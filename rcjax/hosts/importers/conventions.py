"""The usual ways to scale pixels, for a model whose files don't say which is its own."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Convention(NamedTuple):
    """The `mean` and `std` are on the scale of 0 to 1, in the order of the model's channels."""

    name: str
    mean: Sequence[float]
    std: Sequence[float]
    bgr: bool = False

    @property
    def flags(self) -> str:
        return f"--mean {numbers(self.mean)} --std {numbers(self.std)}{' --bgr' * self.bgr}"

    def fields(self, channels: int) -> dict[str, Any]:
        """Converts it to fields of a `Preprocessing`, which counts from 0 to 255."""
        mean, std = (255.0 * np.resize(values, channels) for values in (self.mean, self.std))
        return {"mean": tuple(mean.tolist()), "std": tuple(std.tolist()), "bgr": self.bgr}


IMAGENET = Convention(
    "ImageNet's, as in torchvision and timm", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
)
_RANGES = [
    Convention("0 to 1, as ToTensor gives them", (0,), (1,)),
    Convention("-1 to 1, as in TensorFlow and many ViTs", (0.5,), (0.5,)),
    Convention("0 to 255, as Keras's EfficientNet takes them", (0,), (1 / 255,)),
]
_CAFFE_MEAN = 103.939 / 255, 116.779 / 255, 123.68 / 255
_CAFFE = Convention("Caffe's, as in Keras's ResNet50 and VGG", _CAFFE_MEAN, (1 / 255,), bgr=True)
YOLOX = Convention("YOLOX's, since its release 0.1.1", (0,), (1 / 255,), bgr=True)
CONVENTIONS = {  # By the number of channels.
    3: [IMAGENET, *_RANGES, _CAFFE],
    1: [*_RANGES, Convention("MNIST's", (0.1307,), (0.3081,))],
}


def numbers(values: Iterable[float]) -> str:
    """Formats numbers as a flag takes them.

    >>> numbers([0.5, 0.5, 0.5]), numbers([1 / 255])
    ('0.5', '0.003921569')
    """
    words = [f"{value:.7g}" for value in values]
    return ",".join(words if len(set(words)) > 1 else words[:1])
