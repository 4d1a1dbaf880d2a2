"""Ways to clear fog from a photo before a detector sees it. Each has a setting to choose."""

import functools
from collections.abc import Callable

import cv2
import numpy as np


def clahe(photo: np.ndarray, limit: float) -> np.ndarray:
    """Equalises the lightness in tiles (Zuiderveld, 1994)."""
    lab = cv2.cvtColor(photo, cv2.COLOR_RGB2LAB)
    lab[..., 0] = cv2.createCLAHE(limit, (8, 8)).apply(lab[..., 0])
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)


def dark_channel(photo: np.ndarray, share: float) -> np.ndarray:
    """Removes a `share` of the haze, with a guided filter (He, Sun and Tang, 2009 and 2010)."""
    x, window = photo.astype(np.float32) / 255, np.ones((15, 15))
    haziest = np.argsort(cv2.erode(x.min(axis=2), window), axis=None)[-x[..., 0].size // 1000 :]
    light = x.reshape(-1, 3)[haziest].mean(axis=0)
    rough, grey = 1 - share * cv2.erode((x / light).min(axis=2), window), x.mean(axis=2)
    mean = functools.partial(cv2.blur, ksize=(61, 61))
    slope = (mean(grey * rough) - mean(grey) * mean(rough)) / (
        mean(grey**2) - mean(grey) ** 2 + 1e-3
    )
    passed = mean(slope) * grey + mean(mean(rough) - slope * mean(grey))
    clear = (x - light) / np.maximum(passed, 0.1)[..., None] + light
    return np.rint(255 * clear.clip(0, 1)).astype(np.uint8)


RIVALS: dict[str, tuple[Callable[[np.ndarray, float], np.ndarray], tuple[float, ...]]] = {
    "CLAHE": (clahe, (1, 2, 3, 4)),
    "dark channel": (dark_channel, (0.4, 0.6, 0.8, 0.95)),
}
