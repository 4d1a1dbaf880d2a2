"""Compares imported ResNets with PyTorch's, from a photo's file to its logits.

    pip install torch torchvision timm transformers
    python benchmarks/parity.py PHOTOS

Each side does its own resizing, cropping and normalising.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from PIL import Image

import rcjax
from rcjax.data.files import find_images

Reference = Callable[[Image.Image], Any]


def from_timm(name: str) -> Reference:
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda image: model(transform(image)[None])


def from_transformers(name: str) -> Reference:
    model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    return lambda image: model(**processor(image, return_tensors="pt")).logits


def from_torchvision(file: Path) -> Reference:
    """torchvision's ResNet-18 and preprocessing, with timm's trained weights."""
    model = torchvision.models.resnet18().eval()
    trained = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)
    model.load_state_dict(trained.state_dict())
    safetensors.torch.save_file(model.state_dict(), file)
    transform = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms()
    return lambda image: model(transform(image)[None])


def largest_difference(name: str, reference: Reference, paths: list[str]) -> float:
    model = rcjax.load(name)
    logits = jax.jit(lambda variables, pixels: model.apply(variables, pixels).logits)
    differences = []
    for picture in map(rcjax.read_image, paths):
        ours = logits(model.variables, model.preprocessing.fit(picture)[None].astype(np.float32))
        with torch.no_grad():
            differences.append(np.abs(ours - reference(Image.fromarray(picture)).numpy()).max())
    return float(max(differences))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos")
    parser.add_argument("--count", type=int, default=32)
    arguments = parser.parse_args()
    paths = find_images([arguments.photos])
    paths = paths[:: max(1, len(paths) // arguments.count)][: arguments.count]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "torchvision-resnet18.safetensors")
        references = {
            "timm/resnet18.a1_in1k": from_timm("timm/resnet18.a1_in1k"),
            "timm/resnet50.a1_in1k": from_timm("timm/resnet50.a1_in1k"),
            "microsoft/resnet-50": from_transformers("microsoft/resnet-50"),
            str(file): from_torchvision(file),
        }
        print(f"| Model | Largest difference in a logit, on {len(paths)} photos |\n|---|---|")
        for name, reference in references.items():
            label = file.name if name == str(file) else name
            print(f"| `{label}` | {largest_difference(name, reference, paths):.1e} |")


if __name__ == "__main__":
    main()
