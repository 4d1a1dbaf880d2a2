"""Made-up pictures, on which two forms of one model can be compared."""

import numpy as np
from jaxtyping import UInt8
from PIL import Image


def probe_pictures(count: int, side: int, channels: int) -> UInt8[np.ndarray, "count side side c"]:
    """Blotches of several sizes, so that every layer sees something. Always the same ones."""
    rng = np.random.RandomState(0)

    def blotches(cells: int) -> np.ndarray:
        coarse = Image.fromarray(rng.randint(0, 256, (cells, cells, 3), np.uint8))
        return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))[..., :channels]

    sums = [0.6 * blotches(3) + 0.3 * blotches(11) + 0.1 * blotches(side) for _ in range(count)]
    return np.array(sums, np.uint8)
