"""The environment variables that rcjax reads. The command line has a flag for each."""

import os

EXACT_PIXELS = "RCJAX_EXACT_PIXELS"
WORKERS = "RCJAX_WORKERS"


def wants_exact_pixels() -> bool:
    """Whether every picture must be decoded whole and scaled by Pillow, as timm does it."""
    return os.getenv(EXACT_PIXELS, "").lower() not in ("", "0", "false", "no", "off")
