"""Draws a host's and its repair's answers on turned photos.

python scripts/draw_repair.py timm/resnet18.a1_in1k fixed/ PHOTO... [--out repair.jpg]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import rcjax


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("host")
    parser.add_argument("repaired")
    parser.add_argument("photos", nargs="+", help="upright; each gets the next quarter turn")
    parser.add_argument("--out", default="docs/images/repair.jpg")
    arguments = parser.parse_args()

    host, repaired = rcjax.load(arguments.host), rcjax.load(arguments.repaired)
    upright = [rcjax.read_image(photo) for photo in arguments.photos]
    turned = [np.rot90(photo, 1 + i % 3) for i, photo in enumerate(upright)]
    answers = {
        "upright": host.predict(upright),
        "before": host.predict(turned),
        "after": repaired.predict(turned),
    }
    figure = Figure((2.3 * len(turned), 3))
    figure.subplots_adjust(left=0.01, right=0.99, bottom=0.25, top=0.99, wspace=0.04)
    for i, axes in enumerate(figure.subplots(1, len(turned), squeeze=False)[0]):
        axes.imshow(host.preprocessing.fit(turned[i]))
        axes.set_axis_off()
        for line, (name, rows) in enumerate(answers.items()):
            best = rows[i].argmax()
            colour = "#14692e" if best == answers["upright"][i].argmax() else "#b2182b"
            text = f"{name}: {host.classes[best].split(',')[0]}, {rows[i][best]:.0%}"
            place = {"transform": axes.transAxes, "color": colour if line else "#596069"}
            axes.text(0, -0.1 * (1 + line), text, fontsize=9, **place)
    figure.savefig(arguments.out, dpi=110)


if __name__ == "__main__":
    main()
