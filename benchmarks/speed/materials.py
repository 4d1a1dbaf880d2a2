"""Photos and models for the benchmark, made without a network connection."""

import itertools
from pathlib import Path

import numpy as np
from matplotlib import cbook
from PIL import Image

_CAMERA, _TILE = (4032, 3024), 504


def small_photos(folder: Path, count: int = 1000) -> str:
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


def responsive_model(folder: Path, architecture: str, photos: str) -> str:
    """Its weights are random, but its answers depend on the photo, so a repair has work to do."""
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    model = timm.create_model(architecture, pretrained=False)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    files = sorted(p for p in Path(photos).rglob("*.*") if p.is_file())[:32]
    sample = torch.stack([transform(Image.open(file).convert("RGB")) for file in files])
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
                layer.weight.clamp_(min=0.2)  # Each block starts as the identity.
        logits, head = model.train()(sample), model.get_classifier()
        gain = 2 / logits.std(dim=0).mean()
        head.weight.mul_(gain)
        head.bias.sub_(logits.mean(dim=0)).mul_(gain)
    save_for_hf(model, folder, safe_serialization=True)
    return str(folder)
