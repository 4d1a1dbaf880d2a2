"""What a user would write in place of `rcjax predict`, for an ImageNet classifier.

python plain_loop.py MODEL.onnx PHOTOS BATCH OUT.csv
"""

import csv
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

_SIDE = 224
_MEAN, _STD = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def read(file: Path) -> np.ndarray:
    image = Image.open(file).convert("RGB")
    width, height = (_SIDE * side // min(image.size) for side in image.size)
    left, top = round((width - _SIDE) / 2), round((height - _SIDE) / 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(image.crop((left, top, left + _SIDE, top + _SIDE)), np.float32)
    return ((pixels - _MEAN) / _STD).transpose(2, 0, 1)


def main(model: str, photos: str, batch: str, out: str) -> None:
    session, files = onnxruntime.InferenceSession(model), sorted(Path(photos).rglob("*.*"))
    with Path(out).open("w", newline="") as table:
        writer = csv.writer(table)
        writer.writerow(["path", "class_index"])
        for start in range(0, len(files), int(batch)):
            some = files[start : start + int(batch)]
            inputs = {session.get_inputs()[0].name: np.stack([read(file) for file in some])}
            writer.writerows(zip(some, session.run(None, inputs)[0].argmax(axis=1), strict=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
