"""Repairs YOLOX-nano, and scores each drop-in file with a judge that has none of rcjax's code.

    python -m benchmarks.detection YOLOX.onnx COCO FOG --out detection/ --seeds 0 1 2

COCO and FOG are folders in YOLO's layout. Repairs learn from COCO's training photos and are scored
on its validation photos. FOG's photos take turns to be fitted on and scored. A rerun resumes.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from benchmarks.detection import judge
from benchmarks.detection.rivals import RIVALS
from benchmarks.measuring import measure_rcjax, remembered
from rcjax.changes.names import parse_changes

_DEGRADATIONS = "blur:1-3@input,noise:15-40@input,motion@input"
_SETTINGS = "--boxes=yolox", "--letterbox=114", "--bgr", "--mean=0", "--std=0.003921569"
_DRAWS, _CARS = 3, [2]


class Photos:
    def __init__(self, files: list[Path]) -> None:
        self.files, self.truth = files, [judge.labels_of(file) for file in files]
        self.pixels = [np.asarray(Image.open(file).convert("RGB")) for file in files]

    def score(self, model: Path, change: Any = lambda photo, _: photo, classes: Any = ()) -> float:
        found = judge.detect(model, map(change, self.pixels, range(len(self.files))))
        return judge.mean_ap(self.truth, found, classes)


class Benchmark:
    def __init__(self, given: argparse.Namespace) -> None:
        self.given, self.host = given, given.out / "host"
        self.coco = Photos(sorted(given.coco.glob("images/val/*.jpg")))
        fog = sorted(given.fog.glob("images/*.jpg"))
        self.fog_to_fit, self.fog = Photos(fog[::2]), Photos(fog[1::2])

    def audited(self) -> dict[str, Any]:
        model, coco, report = self.given.model, self.given.coco, self.given.out / "audit"
        measure_rcjax(
            "import", model, *_SETTINGS, "--classes", coco / "data.yaml", "--out", self.host
        )
        measure_rcjax("audit", self.host, "--data", coco, "--against", "rot90", "--out", report)
        own = json.loads((report / "report.json").read_text())["models"][0]["map"]
        return {"rcjax": own, **self.on_degraded(model), **self.on_turned(model)}

    def repaired(self, job: str, seed: int) -> dict[str, Any]:
        folder, photos = self.given.out / f"{job}-{seed}", self.given.coco
        if job == "fog":
            (field := self.given.out / "field").mkdir(exist_ok=True)
            for file in self.fog_to_fit.files:
                shutil.copy(file, field)
        what, score = {
            "degradations": (f"--against={_DEGRADATIONS}", self.on_degraded),
            "turns": ("--against=quarter-turns", self.on_turned),
            "fog": (f"--like={self.given.out / 'field'}", self.on_fog),
        }[job]
        cost = measure_rcjax("repair", self.host, photos, what, "--seed", seed, "--out", folder)
        measure_rcjax("export", folder, "--drop-in", "--out", file := folder.with_suffix(".onnx"))
        return {"fit": cost, "clean": self.coco.score(file), **score(file)}

    def on_degraded(self, model: Path) -> dict[str, float]:
        """A server may also shrink clean photos with Pillow, whose antialiasing is a faint blur."""

        def by_pillow(photo: np.ndarray, _: int) -> np.ndarray:
            sides = judge.SIDE, judge.SIDE
            return np.asarray(
                ImageOps.contain(Image.fromarray(photo), sides, Image.Resampling.BILINEAR)
            )

        def changed(change: Any, draw: int) -> Any:
            def apply(photo: np.ndarray, index: int) -> np.ndarray:
                size = [judge.SIDE * side // max(photo.shape) for side in photo.shape[1::-1]]
                return change.on_photo(
                    cv2.resize(photo, size), np.random.default_rng([draw, index, 7]), min(size)
                )

            return apply

        scores = {"clean": self.coco.score(model), "by Pillow": self.coco.score(model, by_pillow)}
        for name, change in parse_changes(_DEGRADATIONS).items():
            draws = [self.coco.score(model, changed(change, draw)) for draw in range(_DRAWS)]
            scores[name] = float(np.mean(draws))
        return scores

    def on_turned(self, model: Path) -> dict[str, float]:
        """The rival runs the model on all four turns, and keeps the one in which it finds most."""
        found = [judge.detect(model, [np.rot90(x, n) for x in self.coco.pixels]) for n in range(4)]
        scores = {
            f"rot{90 * n}": judge.mean_ap([judge.turned(x, n) for x in self.coco.truth], found[n])
            for n in (1, 2, 3)
        }
        if model == self.given.model:
            upright = zip(
                *([judge.turned(x, -n % 4) for x in found[n]] for n in range(4)), strict=True
            )
            best = [max(each, key=lambda rows: sum(x[-1] ** 2 for x in rows)) for each in upright]
            scores["best of four"] = judge.mean_ap(self.coco.truth, best)
        return scores

    def on_fog(self, model: Path) -> dict[str, float]:
        return {"cars": self.fog.score(model, classes=_CARS), "all": self.fog.score(model)}

    def rivals(self) -> dict[str, Any]:
        """Each gets the setting that is best by the labels of the photos that a repair fits on."""
        model, results = self.given.model, dict[str, Any](host=self.on_fog(self.given.model))
        for name, (function, settings) in RIVALS.items():
            cleared = {x: lambda photo, _, x=x, f=function: f(photo, x) for x in settings}
            best = max(settings, key=lambda x: self.fog_to_fit.score(model, cleared[x], _CARS))
            tests = {"cars": (self.fog, _CARS), "all": (self.fog, ()), "clean": (self.coco, ())}
            scores = {
                key: x.score(model, cleared[best], kinds) for key, (x, kinds) in tests.items()
            }
            results[name] = {"setting": best, **scores}
        return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "coco", "fog"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--jobs", nargs="+", default=["degradations", "turns", "fog"])
    given = parser.parse_args()
    benchmark = Benchmark(given)
    jobs: list[Any] = [("host", benchmark.audited), ("rivals", benchmark.rivals)]
    jobs += [(f"{x}-{n}", benchmark.repaired, x, n) for n in given.seeds for x in given.jobs]
    for name, *job in jobs:
        print(name, json.dumps(remembered(given.out / f"{name}.json", *job)), flush=True)


if __name__ == "__main__":
    main()
