"""Draws what RC-CNN trains on and is tested on, for a few images of any config.

python scripts/draw_views.py [rccnn:imagenet --source photos/] [--out views.png]
"""

import argparse

import jax
import numpy as np
from PIL import Image, ImageDraw

import rcjax
from rcjax.changes.warps import TEST_DISTORTIONS, TRAIN_TRANSFORMS
from rcjax.data.loader import Loader
from rcjax.data.sources import open_source
from rcjax.evaluation.accuracy import distort
from rcjax.papers.rccnn.networks import make_preprocessing
from rcjax.papers.rccnn.views import Views

IMAGES, TILE, STEP, MARGIN = 6, 84, 88, 90


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("config", nargs="?", default="rccnn")
    parser.add_argument("--source", default="sample")
    parser.add_argument("--out", default="docs/images/views.png")
    arguments = parser.parse_args()

    config, source = rcjax.get_config(arguments.config), open_source(arguments.source)
    preprocessing = make_preprocessing(config.data, source.channels)
    batch = next(Loader(source.train, preprocessing, IMAGES).shuffled(0, 0, 1))
    views = Views(preprocessing, TRAIN_TRANSFORMS[config.method.transform], 2, config.data.mirror)
    first, second = np.split(np.asarray(views(batch, jax.random.key(0))), 2)
    rows = {"View 1": first, "View 2": second}
    for name, distortion in TEST_DISTORTIONS.items():
        rows[f"Test: {name}"] = np.asarray(distort(batch, distortion, 0, preprocessing.input_size))

    sheet = Image.new("RGB", (MARGIN + IMAGES * STEP, len(rows) * STEP), "white")
    for row, (name, pictures) in enumerate(rows.items()):
        ImageDraw.Draw(sheet).text((4, row * STEP + 34), name, "black", font_size=15)
        for column, picture in enumerate(pictures):
            tile = Image.fromarray(picture.squeeze().round().astype(np.uint8)).resize((TILE, TILE))
            sheet.paste(tile, (MARGIN + column * STEP, row * STEP))
    sheet.save(arguments.out, optimize=True)


if __name__ == "__main__":
    main()
