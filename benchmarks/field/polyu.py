"""Repairs a model from real camera noise, and scores it by agreement with each photo's clean mean.

    python -m benchmarks.field.polyu MODEL FIT_PHOTOS CroppedImages/

The last folder is from Xu et al.'s PolyU Real-World Noisy Images Dataset. Half of its scenes are
the field, and the others are scored. "whole" gives the model each photo of 512 px, and "centre"
only as much as it takes without shrinking, which leaves the noise as strong as it is.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import rcjax
from benchmarks.field import photos
from benchmarks.measuring import measure_rcjax, remembered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("fit_photos", type=Path)
    parser.add_argument("polyu", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/polyu"))
    given = parser.parse_args()
    noisy = sorted(given.polyu.glob("*_real.JPG"))
    scenes = sorted({x.name.rsplit("_", 2)[0] for x in noisy})
    field = [x for x in noisy if x.name.rsplit("_", 2)[0] in scenes[::2]]
    tests = [x for x in noisy if x not in field]
    means = [x.with_name(x.name.replace("_real", "_mean")) for x in tests]
    host = rcjax.load(given.model)
    side = host.preprocessing.scaled_side

    def centre(photo: np.ndarray, _: int) -> np.ndarray:
        return photo[(len(photo) - side) // 2 :, (len(photo) - side) // 2 :][:side, :side]

    for name, edit in {"whole": lambda photo, _: photo, "centre": centre}.items():
        out = given.out / name
        photos.save_edited(field, edit, out / "field")
        command = "repair", given.model, given.fit_photos, "--like", out / "field"
        remembered(out / "fit.json", measure_rcjax, *command, "--out", out / "model")
        repair = rcjax.load(out / "model")
        wanted = host.predict(photos.save_edited(means, edit, out / "means")).argmax(axis=1)
        real = photos.save_edited(tests, edit, out / "noisy")
        before, after = (np.mean(x.predict(real).argmax(axis=1) == wanted) for x in (host, repair))
        print(f"{name}, {len(tests)} photos: {before:.1%} before, and {after:.1%} after")
        print(json.dumps(repair.report["field"]["groups"]))


if __name__ == "__main__":
    main()
