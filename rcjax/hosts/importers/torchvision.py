"""The state dict of a torchvision ResNet, in one .safetensors file."""

from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.host import Host
from rcjax.hosts.importers.resnet_weights import resnet_host
from rcjax.hosts.importers.saved import IMAGENET_MEAN, IMAGENET_STD, SavedModel, levels


def open_torchvision(model: SavedModel) -> Host | None:
    if not model.path.is_file() or model.path.suffix.lower() != ".safetensors":
        return None
    mean, std = levels(IMAGENET_MEAN), levels(IMAGENET_STD)
    preprocessing = Preprocessing(224, 224, mean, std, short_side=256, round_margin=True)
    return resnet_host(model.path, preprocessing, classes=())
