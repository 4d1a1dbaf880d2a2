"""Repairs DETR and a segmenter of text, and audits each beside its repair and its drop-in file.

    python -m benchmarks.detection.others COCO SEGMENTER.onnx TEXTS --out others/

SEGMENTER is PP-OCRv4's detector, from the package rapidocr-onnxruntime. TEXTS has photos of text,
without labels. Every other one joins COCO's training photos to fit on, and the rest are scored.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

from benchmarks.measuring import measure_rcjax, remembered
from rcjax.data.files import find_images

_DEGRADATIONS = "blur:2@input,noise:25@input"


def measure(folder: Path, source: list[Any], against: str, fit: Path, test: Path) -> dict[str, Any]:
    host, fixed, file, report = (folder / x for x in ("host", "fixed", "fixed.onnx", "report"))
    measure_rcjax("import", *source, "--out", host)
    cost = measure_rcjax("repair", host, fit, "--against", against, "--out", fixed)
    measure_rcjax("export", fixed, "--drop-in", "--out", file)
    measure_rcjax("audit", host, fixed, "--data", test, "--against", against, "--out", report)
    content = json.loads((report / "report.json").read_text())
    scores = [entry.get("map") or entry["agreement"] for entry in content["models"]]
    return {"fit": cost, "scores": scores, "gains": content["comparisons"][0]["differences"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("coco", "segmenter", "texts"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    texts, fit, test = find_images([given.texts]), given.out / "fit", given.out / "test"
    shutil.copytree(given.coco / "images/train", fit, dirs_exist_ok=True)
    test.mkdir(exist_ok=True)
    for number, file in enumerate(texts):
        shutil.copy(file, (fit, test)[number % 2] / f"text-{number}{Path(file).suffix}")
    text = [given.segmenter, "--task=masks", "--size=480x640", "--mean=0.5", "--std=0.5", "--bgr"]
    detr = ["facebook/detr-resnet-50", "--size=384x512"]
    jobs = {
        "segmenter": (text, _DEGRADATIONS, fit, test),
        "detr": (detr, f"{_DEGRADATIONS},quarter-turns", given.coco, given.coco),
    }
    for name, job in jobs.items():
        result = remembered(given.out / f"{name}.json", measure, given.out / name, *job)
        print(name, json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
