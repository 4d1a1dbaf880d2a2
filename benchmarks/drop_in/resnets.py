"""Writes ResNet-18 at 192 x 256 as users would, in float32 and in int8.

pip install -e ".[torch]"
python -m benchmarks.drop_in.resnets FIT --out models/
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import timm
import torch
from onnxruntime import quantization
from PIL import Image

from benchmarks.drop_in.server import SIZE, prepare

_CALIBRATION_PHOTOS = 100


class _Photos(quantization.CalibrationDataReader):
    def __init__(self, folder: Path) -> None:
        files = sorted(x for x in folder.rglob("*") if x.is_file())[::10][:_CALIBRATION_PHOTOS]
        self._inputs: Iterator[np.ndarray] = (prepare(Image.open(x))[None] for x in files)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"pixels": x} for x in self._inputs), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path, help="to calibrate int8 on")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    module = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    names = {"input_names": ["pixels"], "output_names": ["logits"], "external_data": False}
    example, free = (torch.zeros(2, 3, *SIZE),), ({0: "batch"},)
    torch.onnx.export(
        module, example, file := arguments.out / "float.onnx", dynamic_shapes=free, **names
    )
    for name, form in {"qdq": "QDQ", "qoperator": "QOperator"}.items():
        quantization.quantize_static(
            *(file, arguments.out / f"{name}.onnx", _Photos(arguments.photos)),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
        )


if __name__ == "__main__":
    main()
