"""JPEG compression. A photo goes through the real codec, which a compiled step can only imitate."""

import io

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import fft
from jaxtyping import Array
from PIL import Image

from rcjax.changes.degradation import Family, Random

_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]])


def compress(pixels: Array, quality: float, rng: Random) -> Array:
    """JPEG's losses: colour at half the size, and rounded frequencies in blocks of 8 pixels."""
    height, width, channels = pixels.shape
    pixels = jnp.pad(pixels, [(0, -height % 16), (0, -width % 16), (0, 0)], "edge") - 128
    luma_steps, chroma_steps = _steps(jnp.maximum(1, jnp.rint(quality)))
    if channels == 1:
        return _quantised(pixels, luma_steps)[:height, :width] + 128
    luma, chroma = jnp.split(jnp.matmul(pixels, _TO_YCBCR.T, precision="highest"), [1], -1)
    small = chroma.reshape(len(chroma) // 2, 2, -1, 2, 2).mean(axis=(1, 3))
    chroma = jax.image.resize(_quantised(small, chroma_steps), chroma.shape, "bilinear")
    planes = jnp.concatenate([_quantised(luma, luma_steps), chroma], -1)
    pixels = jnp.matmul(planes, np.linalg.inv(_TO_YCBCR).T, precision="highest")
    return pixels[:height, :width] + 128


def _steps(quality: Array) -> Array:
    """The two quantisation tables. A file of quality 50 holds the standard's unscaled."""
    tables = _saved(Image.new("RGB", (8, 8)), 50).quantization  # type: ignore[attr-defined]
    standard = np.reshape([tables[0], tables[1]], (2, 1, 8, 1, 8, 1))
    percent = jnp.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    return jnp.clip((standard * percent + 50) // 100, 1, 255)


def _quantised(planes: Array, steps: Array) -> Array:
    blocks = planes.reshape(len(planes) // 8, 8, -1, 8, planes.shape[-1])
    rounded = steps * jnp.rint(fft.dctn(blocks, axes=(1, 3), norm="ortho") / steps)
    return jnp.clip(fft.idctn(rounded, axes=(1, 3), norm="ortho"), -128, 127).reshape(planes.shape)


def _saved(image: Image.Image, quality: float) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=max(1, round(quality)))
    return Image.open(file)


JPEG = Family(
    compress,
    default=10,
    limit=100,
    meaning="the quality that the photo is saved with",
    description="JPEG compression at quality {}",
    with_pillow=_saved,
)
