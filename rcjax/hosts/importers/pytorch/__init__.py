"""Models that take PyTorch to read. Only the modules in here import it, and only on demand."""

import importlib.util

from rcjax.core.errors import RcjaxError

_PACKAGES = ("torch", "torchvision", "timm", "transformers", "onnxscript")


def has_pytorch() -> bool:
    return all(importlib.util.find_spec(name) for name in _PACKAGES)


def require_pytorch(reason: str) -> None:
    if not has_pytorch():
        raise RcjaxError(
            f"{reason}, so importing it takes PyTorch. Install that, and run this again: "
            'pip install "rcjax[torch]"'
        )
