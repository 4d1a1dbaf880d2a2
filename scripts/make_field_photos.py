"""Makes some field photos to try rcjax on: dim, warm, shaken and noisy. It doesn't use rcjax.

python scripts/make_field_photos.py field/            # From the digits that come with rcjax
python scripts/make_field_photos.py field/ photos/    # From a folder, whose subfolders are kept
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

_DIGITS, _DIGIT_COUNT = Path(__file__).parent.parent / "rcjax/data/sample.npz", 300


def spoiled(photo: np.ndarray, number: int, noise: float = 3) -> np.ndarray:
    """Each number gives an RGB photo its own shake, exposure and warmth."""
    rng = np.random.default_rng(number)
    length = max(3, round(min(photo.shape[:2]) * rng.uniform(0.0275, 0.0575)))
    line = np.zeros((length, length))
    line[length // 2] = 1
    line = ndimage.rotate(line, rng.uniform(0, 180), reshape=False, order=1)
    pixels = ndimage.convolve(photo.astype(np.float32), line[..., None] / line.sum())
    warmth = rng.uniform(0.1, 0.3)
    pixels *= rng.uniform(0.3, 0.55) * np.array([1 + warmth, 1, 1 - warmth])
    return (pixels + rng.normal(0, noise, pixels.shape)).round().clip(0, 255).astype(np.uint8)


def originals(folder: Path | None) -> Iterator[tuple[str, Image.Image]]:
    if folder:
        files = (x for x in folder.rglob("*") if x.suffix.lower() in (".jpg", ".jpeg", ".png"))
        yield from ((str(x.relative_to(folder)), Image.open(x)) for x in sorted(files))
        return
    with np.load(_DIGITS) as arrays:
        digits, labels = arrays["x_test"], arrays["y_test"]
    for place in np.random.default_rng(0).permutation(len(digits))[:_DIGIT_COUNT]:
        yield f"{labels[place]}/{place}", Image.fromarray(digits[place].squeeze())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="a file that is already there is left as it is")
    parser.add_argument("photos", type=Path, nargs="?")
    parser.add_argument("--noise", type=float, default=3, help="in levels of 255 (default: 3)")
    given = parser.parse_args()
    for number, (name, image) in enumerate(originals(given.photos)):
        if not (file := given.out / f"{name}.png").exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            photo = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
            Image.fromarray(spoiled(photo, number, given.noise)).save(file)


if __name__ == "__main__":
    main()
