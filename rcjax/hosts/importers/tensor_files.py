"""Reads a file of weights, in safetensors' format or in PyTorch's."""

from pathlib import Path

import ml_dtypes  # noqa: F401  # It teaches NumPy bfloat16.
import safetensors.numpy

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import plainly_named
from rcjax.hosts.importers.pytorch import require_pytorch
from rcjax.hosts.importers.state_dicts import State


def check_is_fetched(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(40).startswith(b"version https://git-lfs"):
            raise RcjaxError(f"{path.name} is only a pointer to its content. Run `git lfs pull`")


def read_tensors(path: Path) -> State:
    check_is_fetched(path)
    if path.suffix.lower() != ".safetensors":
        require_pytorch(f"{path.name} is not in .safetensors format")
        from rcjax.hosts.importers.pytorch.pickles import read_pickle

        return read_pickle(path)
    try:
        with plainly_named(path) as plain:
            return safetensors.numpy.load_file(plain)
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise RcjaxError(f"{path.name} is damaged ({error}); fetch it again") from error
