"""Photos and models for the benchmark, made without a network connection."""

import itertools
from pathlib import Path

import numpy as np
from matplotlib import cbook
from PIL import Image

_CAMERA, _TILE = (4032, 3024), 504


def small_photos(folder: Path, count: int = 500) -> str:
    """Stand-ins for real photos: windows on the one that Matplotlib comes with."""
    rng = np.random.default_rng(0)
    photo = Image.open(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    folder.mkdir()
    for number in range(count):
        left, top = rng.integers(np.subtract(photo.size, (320, 240))).tolist()
        photo.crop((left, top, left + 320, top + 240)).save(folder / f"{number}.jpg", quality=90)
    return str(folder)


def camera_photos(folder: Path, photos: str, count: int = 32) -> str:
    """Mosaics of 12 megapixels, which at 3 to 4 MB have as much detail as a phone's photos."""
    tiles = itertools.cycle(sorted(p for p in Path(photos).rglob("*.*") if p.is_file()))
    folder.mkdir()
    for number in range(count):
        mosaic = Image.new("RGB", _CAMERA)
        for corner in itertools.product(*(range(0, side, _TILE) for side in _CAMERA)):
            with Image.open(next(tiles)) as tile:
                mosaic.paste(tile.convert("RGB").resize((_TILE, _TILE)), corner)  # type: ignore[arg-type]
        mosaic.save(folder / f"{number}.jpg", quality=95)
    return str(folder)


def timm_model(folder: Path, architecture: str) -> str:
    """Its weights are random, which changes no time."""
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    save_for_hf(timm.create_model(architecture, pretrained=False), folder, safe_serialization=True)
    return str(folder)
