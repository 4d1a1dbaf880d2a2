"""The models that are imported, each with its own library's way from a photo to its output."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import timm
import torch
import torchvision
import transformers
from PIL import Image

from rcjax.hosts.importers.conventions import numbers

NAMES = [
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
    "timm/convnext_atto.d2_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "timm/mobilenetv2_100.ra_in1k",
    "timm/mobilenetv3_small_100.lamb_in1k",
    "timm/densenet121.ra_in1k",
    "timm/resnext50_32x4d.a1h_in1k",
    "timm/regnety_008.pycls_in1k",
    "timm/ghostnet_100.in1k",
    "timm/mobilevit_xxs.cvnets_in1k",
    "timm/deit_tiny_distilled_patch16_224.fb_in1k",
    "microsoft/resnet-50",
    "microsoft/swin-tiny-patch4-window7-224",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
    "torchvision:alexnet",
    "torchvision:googlenet",
    "torchvision:squeezenet1_1",
    "torchvision:shufflenet_v2_x1_0",
    "torchvision:convnext_tiny",
]


class Source(NamedTuple):
    """`arguments` are those of `rcjax import`. `prepare` makes a photo the module's input."""

    arguments: list[str]
    module: torch.nn.Module
    prepare: Callable[[Image.Image], torch.Tensor]
    pretrained: bool


class _Unwrapped(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        output = self.model(pixels)
        return output.logits if "logits" in output else output.pooler_output


def open_source(name: str, photos: list[Image.Image], scratch: Path) -> Source:
    """Where the hub lacks the weights, random ones are saved in a checkpoint."""
    torch.manual_seed(0)
    if name.startswith("torchvision:"):
        architecture = name.removeprefix("torchvision:")
        options = {"transform_input": True, "aux_logits": False} if "googlenet" in name else {}
        with warnings.catch_warnings(action="ignore"):
            module = torchvision.models.get_model(architecture, **options)
        prepare = torchvision.models.get_model_weights(architecture).IMAGENET1K_V1.transforms()
        mean, std = ([0.5], [0.5]) if options else (prepare.mean, prepare.std)  # transform_input.
        arguments = _arguments(name, prepare.crop_size[0], mean, std)
        return _untrained(arguments, module, prepare, photos, scratch)
    if name.startswith("timm/"):
        architecture, pretrained = name.removeprefix("timm/"), _is_on_the_hub(name)
        module = timm.create_model(f"hf-hub:{name}" if pretrained else architecture, pretrained)
        steps = timm.data.resolve_model_data_config(module)
        prepare = timm.data.create_transform(**steps)
        if pretrained:
            return Source([name], module.eval(), prepare, pretrained=True)
        size = steps["input_size"][-1]
        arguments = _arguments(f"timm:{architecture}", size, steps["mean"], steps["std"])
        return _untrained(arguments, module, prepare, photos, scratch)
    kind = (
        transformers.AutoModel if "dino" in name else transformers.AutoModelForImageClassification
    )
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    return Source(
        [name],
        _Unwrapped(kind.from_pretrained(name)).eval(),
        lambda photo: processor(photo, return_tensors="pt")["pixel_values"][0],
        pretrained=True,
    )


def _arguments(
    architecture: str, size: int, mean: Sequence[float], std: Sequence[float]
) -> list[str]:
    scale = [f"--mean={numbers(mean)}", f"--std={numbers(std)}"]
    return [f"--arch={architecture}", f"--size={size}", *scale]


def _is_on_the_hub(name: str) -> bool:
    try:
        huggingface_hub.hf_hub_download(name, "model.safetensors")
    except OSError:
        return False
    return True


def _untrained(
    arguments: list[str], module: Any, prepare: Any, photos: list[Image.Image], scratch: Path
) -> Source:
    """Gains that start at zero would hide whole branches, and tiny logits any error."""
    batch = torch.stack([prepare(photo) for photo in photos])
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.squeeze().ndim == 1:
                parameter.add_(0.1 * torch.randn_like(parameter))
        module.eval()
        for part in module.modules():
            if isinstance(part, torch.nn.BatchNorm2d):
                part.train().momentum = 1.0
        module(batch)
        gain = 2 / module.eval()(batch).std()
        *_, head = (part for part in module.modules() if getattr(part, "weight", None) is not None)
        for parameter in head.parameters():
            parameter.mul_(gain)
    torch.save({"state_dict": module.state_dict()}, file := scratch / "weights.ckpt")
    return Source([str(file), *arguments], module, prepare, pretrained=False)
