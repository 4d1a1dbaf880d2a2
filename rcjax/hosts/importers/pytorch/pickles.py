"""Reads the tensors in a file from `torch.save`, and never runs the code that it names.

PyTorch's safe loader refuses a file that mentions any class of its own, as Lightning's
hyperparameters and timm's arguments do. So each such class is replaced by one that does nothing.
"""

import collections
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rcjax.core.errors import RcjaxError
from rcjax.hosts.importers.state_dicts import State


class _Inert:
    """Stands in for any class or function. It only keeps the state that it is given."""

    def __init__(self, *_: Any) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertDict:
    """Stands in for a kind of dict, since the safe loader puts items only into plain ones."""

    def __new__(cls, *_: Any) -> Any:
        return collections.OrderedDict()


def read_pickle(path: Path) -> State:
    try:
        with torch.serialization.safe_globals(_stand_ins(path)), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with path.open("rb") as file:
                content = torch.load(file, map_location="cpu", weights_only=True)
        state = dict(_tensors(content, "", set()))
    except (RcjaxError, MemoryError):
        raise
    except Exception as error:  # A damaged pickle can fail in any way.
        raise RcjaxError(
            f"{path.name} is damaged, or can't be read without running code from it, which rcjax "
            "never does. Fetch it again, or save just the weights, with "
            "safetensors.torch.save_file(model.state_dict(), 'model.safetensors')"
        ) from error
    if not state:
        raise RcjaxError(f"{path.name} holds no tensors")
    return state


def _stand_ins(path: Path) -> list[Any]:
    if not zipfile.is_zipfile(path):  # From before PyTorch 1.6. It must hold only plain data.
        return []
    with zipfile.ZipFile(path) as archive:
        if any(x.endswith(("/constants.pkl", "/archive_format")) for x in archive.namelist()):
            raise RcjaxError(
                "it is a program from TorchScript or torch.export, and rcjax never runs a "
                "file's code. Export the model with torch.onnx.export, or save its state_dict"
            )
    is_dict = ("dict", "cfgnode", "munch")
    return [
        (type("StandIn", (_InertDict if name.lower().endswith(is_dict) else _Inert,), {}), name)
        for name in torch.serialization.get_unsafe_globals_in_checkpoint(path)
    ]


def _tensors(content: Any, name: str, seen: set[int]) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each tensor by its dotted path. A pickled module gives what its state_dict would."""
    if isinstance(content, torch.Tensor):
        if content.layout == torch.strided and not (content.is_quantized or content.is_meta):
            content = content.float() if content.is_floating_point() else content
            yield name, content.detach().numpy()
        return
    if id(content) in seen:  # A pickle may refer to itself.
        return
    seen.add(id(content))
    items: Any = enumerate(content) if isinstance(content, list | tuple) else ()
    if isinstance(content, dict):
        items = content.items()
    elif isinstance(content, _Inert) and isinstance(state := getattr(content, "state", None), dict):
        parts = (state.get(kind, {}) for kind in ("_parameters", "_buffers", "_modules"))
        items = (item for part in parts for item in part.items())
    for key, value in items:
        yield from _tensors(value, f"{name}.{key}" if name else str(key), seen)
