"""Draws a detector's and its repair's boxes on changed photos.

python scripts/draw_detections.py mine/ fixed/ PHOTO=CHANGE... [--out detectors.jpg]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

import rcjax
from rcjax.changes.names import parse_changes
from rcjax.core.motion import onto
from rcjax.data.regions.drawing import drawn

_SIDE = 480


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs=2)
    parser.add_argument("cases", nargs="+", help="such as cat.jpg=noise:30@input")
    parser.add_argument("--out", default="docs/images/detectors.jpg")
    arguments = parser.parse_args()

    models = dict(zip(("before", "repaired"), map(rcjax.load, arguments.models), strict=True))
    figure = Figure((3 * len(arguments.cases), 6), layout="constrained")
    columns = figure.subplots(2, len(arguments.cases), squeeze=False).T
    for case, column in zip(arguments.cases, columns, strict=True):
        file, name = case.split("=")
        (change,) = parse_changes(name).values()
        for axes, (title, model) in zip(column, models.items(), strict=True):
            photo = model.preprocessing.changed(
                rcjax.read_image(file), change, np.random.default_rng(0)
            )
            boxes = model.predict(photo)[0].moved(onto(0, 0, 1 / photo.shape[1], 1 / len(photo)))
            shown = ImageOps.contain(Image.fromarray(photo), (_SIDE, _SIDE))
            axes.imshow(drawn(np.asarray(shown), boxes, model.classes))
            axes.set_title(f"{name}, {title}", fontsize=10)
            axes.set_axis_off()
    figure.savefig(arguments.out, dpi=110)


if __name__ == "__main__":
    main()
