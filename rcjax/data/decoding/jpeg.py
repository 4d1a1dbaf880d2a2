"""Detects a JPEG that was cut short, which libjpeg would finish with made-up pixels."""

import io

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

END_MARKER = b"\xff\xd9"

_ZEROS = bytes(64)  # As a stopped download leaves.
# Random bytes between the eight restart markers, so that the decoder can resume at any of them.
_NOISE = b"".join(
    bytes([*np.random.RandomState(i).randint(0, 255, 64), 0xFF, 0xD0 + i % 8]) for i in range(9)
)


def check_is_whole(image: JpegImageFile, data: bytes, start: int) -> None:
    """Raises if the coded pixels, which begin at `start`, end before the picture is complete."""
    if (end := data.rfind(END_MARKER, start)) < 0:
        is_cut = data.endswith(_ZEROS) or "progressive" in image.info or _wants_more(data)
    else:  # After an early end marker, libjpeg fills in with grey.
        last_pixel = np.asarray(image.getpixel((image.width - 1, image.height - 1)))
        is_cut = set(last_pixel.flat) <= {127, 128} and _wants_more(data[:end])
    if is_cut:
        raise OSError("image file is truncated")


def _wants_more(data: bytes) -> bool:
    """Noise after a whole picture is ignored, and after a cut one it becomes pixels."""
    data = data.removesuffix(END_MARKER[:1])
    plain, noisy = (JpegImageFile(io.BytesIO(data + tail + END_MARKER)) for tail in (b"", _NOISE))
    return plain.tobytes() != noisy.tobytes()
