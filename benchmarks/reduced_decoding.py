"""Scores models on large JPEGs, decoded at a reduced size and decoded whole.

    python benchmarks/reduced_decoding.py PHOTOS timm/resnet18.a1_in1k

PHOTOS has a folder for each class. Each photo is enlarged, in turn to the sizes at which a half, a
quarter and an eighth are decoded. Enlarging leaves no fine detail to lose, so it gets some: the
edges of other photos at their own scale, and a sensor's noise.
"""

import argparse
import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

import rcjax
from rcjax.core.environment import EXACT_PIXELS
from rcjax.core.threads import map_ahead
from rcjax.data.files import find_images

_SHORT_SIDES = 1000, 1512, 3024
_TILE, _TILES, _NOISE = 224, 6, 5


def fine_detail(files: list[str]) -> np.ndarray:
    """A square of signed levels, to be repeated across a picture."""
    mosaic = Image.new("RGB", (_TILE * _TILES,) * 2)
    corners = itertools.product(range(0, mosaic.width, _TILE), repeat=2)
    for corner, file in zip(corners, itertools.cycle(files)):
        mosaic.paste(Image.fromarray(rcjax.read_image(file)).resize((_TILE, _TILE)), corner)  # type: ignore[arg-type]
    edges = np.asarray(mosaic, np.int16) - np.asarray(mosaic.filter(ImageFilter.GaussianBlur(1)))
    return edges + np.random.default_rng(0).normal(0, _NOISE, edges.shape).astype(np.int16)


def enlarge(photos: Path, out: Path) -> list[str]:
    files = find_images([photos])
    detail = fine_detail(files)

    def save(number: int) -> str:
        image = Image.fromarray(rcjax.read_image(files[number]))
        factor = _SHORT_SIDES[number % len(_SHORT_SIDES)] / min(image.size)
        width, height = (round(side * factor) for side in image.size)
        repeats = height // len(detail) + 1, width // len(detail) + 1, 1
        pixels = np.tile(detail, repeats)[:height, :width] + image.resize((width, height))
        copy = (out / Path(files[number]).relative_to(photos)).with_suffix(".jpg")
        copy.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(copy, quality=92)
        return str(copy)

    return list(map_ahead(save, range(len(files)), 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    print("| Model | Top-1, whole | Reduced | Same answer | Largest change of a probability |")
    with tempfile.TemporaryDirectory() as large:
        files = enlarge(arguments.photos, Path(large))
        for name in arguments.models:
            model, scores, found = rcjax.load(name), [], []
            for exact in ("1", "0"):
                os.environ[EXACT_PIXELS] = exact
                scores.append(rcjax.measures.accuracy(model, large, ["none"])["top1"]["none"])
                found.append(model.predict(files))
            same = np.mean(found[0].argmax(axis=1) == found[1].argmax(axis=1))
            shares = " | ".join(f"{100 * share:.1f}" for share in (*scores, same))
            print(f"| {name} | {shares} | {np.abs(found[0] - found[1]).max():.3f} |", flush=True)


if __name__ == "__main__":
    main()
