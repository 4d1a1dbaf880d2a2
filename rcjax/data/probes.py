"""Made-up pictures, on which two forms of one model can be compared."""

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageFilter

from rcjax.core.sizes import Size


def probe_pictures(count: int, size: int | Size, channels: int) -> UInt8[np.ndarray, "count h w c"]:
    """Blotches of several sizes, so that every layer sees something. Always the same ones."""
    rng, (height, width) = np.random.RandomState(0), Size.of(size)

    def blotches(*cells: int) -> np.ndarray:
        coarse = Image.fromarray(rng.randint(0, 256, (*cells, 3), np.uint8))
        return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))[..., :channels]

    def picture() -> np.ndarray:
        return 0.6 * blotches(3, 3) + 0.3 * blotches(11, 11) + 0.1 * blotches(height, width)

    return np.array([picture() for _ in range(count)], np.uint8)


def probe_scenes(size: Size, channels: int) -> UInt8[np.ndarray, "12 h w c"]:
    """Heaps of discs, which have a photo's edges. Half of them are blurred, dark or noisy."""
    rng, scenes = np.random.RandomState(0), []
    for shading in probe_pictures(6, size, 3):
        scene = Image.new("RGB", (2 * size.width, 2 * size.height), "grey")
        for radius in sorted(max(size) * rng.uniform(0.1, 0.9, 300) ** 3, reverse=True):
            colour = rng.randint(40, 216) + rng.randint(-40, 40, 3)
            centre = (rng.rand(2) * scene.size).tolist()
            ImageDraw.Draw(scene).circle(centre, radius / 2, tuple(colour.tolist()))
        scenes.append(Image.blend(scene.reduce(2), Image.fromarray(shading), 0.2))
    blurred = [
        x.filter(ImageFilter.GaussianBlur(n)) for n, x in zip((1.5, 3), scenes, strict=False)
    ]
    sharp = np.array(scenes, float)
    spoiled = [*sharp[2:4] / 4, *(sharp[4:] + rng.normal(0, 30, sharp[4:].shape))]
    return np.array([*sharp, *blurred, *spoiled]).clip(0, 255).astype(np.uint8)[..., :channels]
