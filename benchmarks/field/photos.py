"""Field and test photos under ImageNet-C's corruptions. Nothing here imports rcjax."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import imagecorruptions
import numpy as np
from PIL import Image

SIDE, SEVERITY, FIELD_PHOTOS = 224, 3, 100
IMITATED = (
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "motion_blur", "fog"),
    *("brightness", "contrast", "pixelate", "jpeg_compression"),
)
NOT_IMITATED = "glass_blur", "zoom_blur", "snow", "frost", "elastic_transform"
CORRUPTIONS = *IMITATED, *NOT_IMITATED

Edit = Callable[[np.ndarray, int], np.ndarray]  # From a photo and its number.


def photos_in(folder: Path) -> list[Path]:
    return sorted(x for x in folder.rglob("*") if x.suffix.lower() in (".jpg", ".jpeg", ".png"))


def shuffled(folder: Path) -> list[Path]:
    files = photos_in(folder)
    return [files[place] for place in np.random.default_rng(1).permutation(len(files))]


def divide(photos: Path, out: Path) -> tuple[Path, list[Path]]:
    """A folder of clean photos to fit on, and the other photos, which become the field's."""
    files = shuffled(photos)
    (out / "clean").mkdir(parents=True, exist_ok=True)
    for file in files[FIELD_PHOTOS:]:
        shutil.copy(file, out / "clean")
    return out / "clean", files[:FIELD_PHOTOS]


def corrupted(names: Sequence[str], scaled_side: int) -> Edit:
    """The photos take the corruptions in turn, on the 224 px that a model would cut from them.

    "none" and "turned" are names too. The result gets a margin that the model cuts off again, so
    that it is not resized.
    """

    def edit(photo: np.ndarray, number: int) -> np.ndarray:
        scale = scaled_side / min(photo.shape[:2])
        height, width = (int(scale * length + 1e-6) for length in photo.shape[:2])
        photo = np.asarray(Image.fromarray(photo).resize((width, height), Image.Resampling.BICUBIC))
        top, left, margin = (round((x - SIDE) / 2) for x in (height, width, scaled_side))
        photo = photo[top : top + SIDE, left : left + SIDE]
        if (name := names[number % len(names)]) == "turned":
            photo = np.rot90(photo, 1 + number // len(names) % 3)
        elif name != "none":
            np.random.seed(number)  # noqa: NPY002
            seed = {"seed": number} if name in ("impulse_noise", "glass_blur") else {}
            photo = imagecorruptions.corrupt(photo, SEVERITY, name, **seed)
        return np.pad(photo, [*[(margin, scaled_side - SIDE - margin)] * 2, (0, 0)], "reflect")

    return edit


def save_edited(files: Sequence[Path], edit: Edit, out: Path, first: int = 0) -> list[str]:
    """Each copy is a PNG, in a folder that is named as its original's is."""
    copies = [out / file.parent.name / f"{file.stem}.png" for file in files]
    for number, (file, copy) in enumerate(zip(files, copies, strict=True), first):
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            photo = np.asarray(Image.open(file).convert("RGB"))
            Image.fromarray(edit(photo, number)).save(copy, compress_level=1)
    return list(map(str, copies))
