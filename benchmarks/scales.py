"""Checks that `rcjax import --photos` finds the scale that a real model was trained with.

    pip install -e ".[torch]"
    python -m benchmarks.scales PHOTOS

Each model goes to a bare ONNX file, which says nothing of its pixels. PHOTOS has a subfolder for
each ImageNet class, named by its WordNet id.
"""

import argparse
import logging
import re
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import timm
import torch

import rcjax

MODELS = [
    "timm/resnet18.a1_in1k",
    "timm/mobilenetv3_small_100.lamb_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "timm/convnext_atto.d2_in1k",
    "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
]


def trial(name: str, photos: str, scratch: Path) -> str:
    module = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    truth, file = module.pretrained_cfg, scratch / "model.onnx"
    size = truth["input_size"][-1]
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 3, size, size),)
        torch.onnx.export(module, example, str(file), output_names=["logits"], dynamo=False)
    start = time.perf_counter()
    try:
        model = rcjax.import_model(file, scratch / "model", classes="imagenet", photos=photos)
    except rcjax.RcjaxError as error:
        verdict, text = "undecided", str(error)
    else:
        fit, text = model.preprocessing, model.report["summary"]
        found, wanted = np.divide([fit.mean, fit.std], 255), [truth["mean"], truth["std"]]
        verdict = "right" if np.allclose(found, wanted) and not fit.bgr else "WRONG"
    rows = re.findall(r"(?m)^ +(?:photos|[\d,]+ +\S+%) .*", text)
    return "\n".join([f"{name}: {verdict}, in {time.perf_counter() - start:.0f} s", *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos")
    parser.add_argument("--models", nargs="+", default=MODELS, help="timm's, by hub name")
    arguments = parser.parse_args()
    logging.getLogger("rcjax").setLevel(logging.ERROR)
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            print(trial(name, arguments.photos, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
