"""Scores and times an ONNX classifier and its drop-in repair, as a server without rcjax would.

python benchmarks/drop_in/server.py ORIGINAL.onnx REPAIRED.onnx TEST NAMES

Each list has the original's figure and then the repair's: in ONNX Runtime, and then in OpenVINO.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageFilter, ImageOps

SIZE = 192, 256
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_BLUR, _TIMED_PHOTOS, _ROUNDS = 3, 20, 25

Serve = Callable[[np.ndarray], np.ndarray]


def prepare(photo: Image.Image) -> np.ndarray:
    fitted = ImageOps.fit(photo.convert("RGB"), SIZE[::-1], Image.Resampling.BILINEAR)
    return ((np.asarray(fitted, np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1)


def in_onnx_runtime(file: str) -> Serve:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Two take turns.
    session = onnxruntime.InferenceSession(file, options)
    return lambda x: session.run(["logits"], {"pixels": x[None]})[0][0]


def in_openvino(file: str) -> Serve:
    import openvino

    compiled = openvino.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda x: compiled({"pixels": x[None]})["logits"][0]


def time_ratios(pair: list[Serve], inputs: list[np.ndarray]) -> dict[str, float]:
    def seconds(serve: Serve) -> float:
        start = time.perf_counter()
        for x in inputs:
            serve(x)
        return (time.perf_counter() - start) / len(inputs)

    rounds = [[*map(seconds, pair)] for _ in range(_ROUNDS)]
    ratios = [after / before for before, after in rounds]
    ms = 1000 * statistics.median(before for before, _ in rounds)
    return {
        "ms": ms,
        **dict(zip(("low", "ratio", "high"), statistics.quantiles(ratios), strict=True)),
    }


def measure(files: list[str], test: Path, names: Path) -> dict[str, Any]:
    places = {line.split()[0]: i for i, line in enumerate(names.read_text().splitlines())}
    photos = sorted(test.glob("*/*"))
    labels = np.array([places[photo.parent.name] for photo in photos])
    ours = [in_onnx_runtime(file) for file in files]
    try:
        theirs = [in_openvino(files[0])]
    except RuntimeError:  # It can't open the original.
        theirs = []
    theirs += [in_openvino(files[1])] if theirs else []
    results = {}
    for change, radius in {"clean": 0, "blur": _BLUR}.items():
        blur = ImageFilter.GaussianBlur(radius)
        inputs = [prepare(Image.open(photo).convert("RGB").filter(blur)) for photo in photos]
        logits = np.array([[*map(serve, inputs)] for serve in ours + theirs])
        answers = logits.argmax(axis=2)
        gains = (answers[1] == labels).astype(int) - (answers[0] == labels)
        results[change] = {
            "accuracy": (100 * (answers == labels).mean(axis=1)).round(1).tolist(),
            "error_of_gain": 100 * gains.std() / len(gains) ** 0.5,
            "same_as_original": int((abs(logits[0] - logits[1]).max(axis=1) < 1e-4).sum()),
            "time": time_ratios(ours, inputs[:_TIMED_PHOTOS]),
        }
        if theirs:
            results[change]["openvino"] = {
                "same_class": (answers[:2] == answers[2:]).sum(axis=1).tolist(),
                "largest_gap": abs(logits[:2] - logits[2:]).max(axis=(1, 2)).tolist(),
            }
    return results


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1:3], Path(sys.argv[3]), Path(sys.argv[4]))))
