"""Networks that return their logits and named features."""

import functools
from collections.abc import Callable

from rcjax.models.alexnet import AlexNet
from rcjax.models.network import Network
from rcjax.models.resnet import ResNet
from rcjax.models.small_cnn import SmallCNN

MODELS: dict[str, Callable[..., Network]] = {
    "small": SmallCNN,
    "alexnet": AlexNet,
    "resnet18": functools.partial(ResNet, depths=(2, 2, 2, 2)),
    "resnet34": functools.partial(ResNet, depths=(3, 4, 6, 3)),
    "resnet50": functools.partial(ResNet, depths=(3, 4, 6, 3), bottleneck=True),
    "resnet101": functools.partial(ResNet, depths=(3, 4, 23, 3), bottleneck=True),
}
