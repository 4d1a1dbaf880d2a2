"""Takes ONNX files, as their makers published them, from import to a drop-in repair.

    pip install openvino
    python -m benchmarks.drop_in.real FILES FIT TEST --out real/

FILES is a folder with those in `MODELS`. Only rcjax's commands are used, and none of its code.
"""

import argparse
import csv
import string
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import openvino
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy.special import softmax

from benchmarks.measuring import measure_rcjax, remembered

_FITTED, _PHOTOS, _COMPARED, _BLUR = 300, 50, 4, 2
_READERS = "rapidocr-onnxruntime", "ddddocr"


class Model(NamedTuple):
    """`source` is a repository on GitHub, or a package on PyPI."""

    source: str
    size: tuple[int, int]
    mean: float
    std: float
    task: str
    bgr: bool = False


MODELS = {
    "opt-mnist.onnx": Model("webonnx/wonnx", (28, 28), 0, 1, "classes"),
    "cifar10_small.onnx": Model("stanleybak/vnncomp2021", (32, 32), 0, 1, "classes"),
    "resnet_4b.onnx": Model("stanleybak/vnncomp2021", (32, 32), 0.47, 0.25, "classes"),
    "ch_ppocr_mobile_v2.0_cls_infer.onnx": Model(
        "rapidocr-onnxruntime", (48, 192), 0.5, 0.5, "classes", True
    ),
    "ch_PP-OCRv4_det_infer.onnx": Model("rapidocr-onnxruntime", (192, 256), 0.5, 0.5, "raw", True),
    "ch_PP-OCRv4_rec_infer.onnx": Model("rapidocr-onnxruntime", (48, 160), 0.5, 0.5, "raw", True),
    "common_old.onnx": Model("ddddocr", (64, 160), 0, 1, "raw"),
    "320n.onnx": Model("nudenet", (192, 192), 0, 1, "raw"),
    "version-RFB-320.onnx": Model(
        "Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB", (240, 320), 0.498, 0.502, "raw"
    ),
    "FastestDet.onnx": Model("dog-qiuqiu/FastestDet", (352, 352), 0, 1, "raw", True),
    "yolox_nano.onnx": Model("Megvii-BaseDetection/YOLOX", (416, 416), 0, 1 / 255, "raw", True),
}


def photos_for(name: str, paths: list[Path]) -> list[Image.Image]:
    """A model that reads gets faded photos with made-up words on them, some upside down."""
    photos = [ImageOps.fit(Image.open(x).convert("RGB"), MODELS[name].size[::-1]) for x in paths]
    if MODELS[name].source not in _READERS:
        return photos
    rng = np.random.default_rng(len(paths))
    photos = [photo.point(lambda level: 150 + level // 3) for photo in photos]
    for photo in photos:
        for top in range(4, photo.height - 30, 64):
            word = "".join(rng.choice([*string.ascii_lowercase], 7))
            ImageDraw.Draw(photo).text((4, top), word, "black", font_size=rng.uniform(20, 36))
    return [x.rotate(180 * int(rng.integers(2))) for x in photos] if "cls" in name else photos


def saved(photos: list[Image.Image], folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    for number, photo in enumerate(photos):
        photo.save(folder / f"{number:03}.png")
    return folder


def signature(file: Path) -> Any:
    session = onnxruntime.InferenceSession(file)
    values, about = [*session.get_inputs(), *session.get_outputs()], session.get_modelmeta()
    return [(x.name, x.type, x.shape) for x in values], about.custom_metadata_map


def serve(file: Path, model: Model, photos: list[Image.Image], runtime: str = "") -> np.ndarray:
    """All the outputs for each photo, in one row."""
    (name, _, shape), *_ = signature(file)[0]
    run: Any = onnxruntime.InferenceSession(file).run
    if runtime == "openvino":
        compiled = openvino.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        run = lambda _, feed: compiled(feed).to_tuple()  # noqa: E731
    rows = []
    for photo in photos:
        x = np.atleast_3d(np.asarray(photo.convert("L" if shape[1] == 1 else "RGB"), np.float32))
        x = ((x[..., ::-1] if model.bgr else x) - 255 * model.mean) / (255 * model.std)
        feed = {name: (x if shape[-1] == 3 else x.transpose(2, 0, 1))[None].copy()}
        rows.append(np.concatenate([output.ravel() for output in run(None, feed)]))
    return np.array(rows)


def gap_of_predict(
    host: Path, model: Model, photos: list[Image.Image], wanted: np.ndarray
) -> float:
    folder = saved(photos, host.with_name(f"{host.name}-test"))
    measure_rcjax("predict", host, folder, "--out", table := folder / "answers.csv")
    _, *rows = csv.reader(table.read_text().splitlines())
    if model.task == "raw":
        return gap(np.array([row[1:] for row in rows], float), wanted)
    wanted = wanted if np.allclose(wanted.sum(axis=1), 1) else softmax(wanted, axis=1)
    return float(max(abs(float(x[3]) - y[int(x[1])]) for x, y in zip(rows, wanted, strict=True)))


def gap(found: np.ndarray, wanted: np.ndarray) -> float:
    return float(abs(found - wanted).max() / max(abs(wanted).max(), 1))


def measure(file: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    model, host = MODELS[file.name], arguments.out / file.stem.replace(".", "-")
    fixed, repaired = host.with_name(f"{host.name}-fixed"), host.with_suffix(".onnx")
    flags = [f"--mean={model.mean}", f"--std={model.std}", f"--task={model.task}"]
    flags += ["--size={}x{}".format(*model.size), *["--bgr"] * model.bgr]
    measure_rcjax("import", file, *flags, "--out", host)
    photos = photos_for(file.name, sorted(arguments.fit.iterdir())[::3][:_FITTED])
    fit = saved(photos, host.with_name(f"{host.name}-fit"))
    change = f"--against=blur:{_BLUR}@input"
    cost = measure_rcjax("repair", host, fit, change, "--budget=0.5", "--out", fixed)
    measure_rcjax("export", fixed, "--drop-in", "--out", repaired)

    clean = photos_for(file.name, sorted(arguments.test.glob("*/*"))[::10][:_PHOTOS])
    blurred = [photo.filter(ImageFilter.GaussianBlur(_BLUR)) for photo in clean]
    (wanted, before), (same, after) = (
        np.split(serve(x, model, clean + blurred), 2) for x in (file, repaired)
    )
    try:
        in_openvino = [
            gap(serve(x, model, blurred, "openvino"), y)
            for x, y in [(file, before), (repaired, after)]
        ]
    except RuntimeError:
        in_openvino = []
    original, graph = onnx.load(file), onnx.load(repaired).graph
    added = {x.op_type for x in graph.node} - {x.op_type for x in original.graph.node}
    return {
        "exporter": f"{original.producer_name} {original.producer_version}",
        "opset": original.opset_import[0].version,
        "gap_of_predict": gap_of_predict(host, model, clean[:_COMPARED], wanted[:_COMPARED]),
        "same_signature": signature(file) == signature(repaired),
        "is_static": added.isdisjoint({"Loop", "If", "NonZero"}),
        "clean_left_alone": sum(gap(*pair) < 1e-4 for pair in zip(same, wanted, strict=True)),
        "error_left": float(np.square(after - wanted).mean() / np.square(before - wanted).mean()),
        "gaps_in_openvino": in_openvino,
        "fit": cost,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("files", "fit", "test"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    for name in MODELS:
        result = remembered(
            arguments.out / f"{name}.json", measure, arguments.files / name, arguments
        )
        print(name, result, flush=True)


if __name__ == "__main__":
    main()
