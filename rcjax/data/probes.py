"""Made-up pictures, on which two forms of one model can be compared."""

import numpy as np
from jaxtyping import UInt8
from PIL import Image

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
