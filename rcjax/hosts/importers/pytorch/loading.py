"""Puts a checkpoint's tensors into a PyTorch module."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch

from rcjax.core.errors import RcjaxError
from rcjax.core.sizes import Size
from rcjax.hosts.importers.checking import first_line
from rcjax.hosts.importers.settings import Settings
from rcjax.hosts.importers.state_dicts import State, unwrapped

_TRAINING_ONLY = ("num_batches_tracked", "AuxLogits.", "aux1.", "aux2.")


@dataclasses.dataclass(frozen=True)
class TorchModel:
    """A model in PyTorch.

    Attributes:
      module: from normalised NCHW pictures to logits or, without a head, to embeddings.
      library: the name of the one that built it.
      state: the tensors that were put into it.
      stated, usual: what the library adds about its settings.
    """

    module: torch.nn.Module
    library: str
    state: State
    channels: int
    has_head: bool
    stated: Settings
    usual: Settings
    notes: Sequence[str] = ()

    def run(self, pictures: np.ndarray) -> np.ndarray:
        """Runs the module on normalised NHWC pictures."""
        try:
            with torch.no_grad():
                return self.module(torch.tensor(pictures).permute(0, 3, 1, 2).contiguous()).numpy()
        except Exception as error:  # Each model complains of a wrong size in its own way.
            raise RcjaxError(
                f"{self.library} can't run it on a picture of {Size(*pictures.shape[1:3])} px "
                f"({first_line(error)}). Check --size"
            ) from error


class MisfitError(RcjaxError):
    """The weights aren't this architecture's. `count` says how far they are from it."""

    def __init__(self, what: str, faults: Sequence[str]) -> None:
        more = f", and {len(faults) - 1} more like that" if len(faults) > 1 else ""
        super().__init__(
            f"its weights don't fit {what}: {faults[0]}{more}. Is that the architecture?"
        )
        self.count = len(faults)


def as_tensors(state: State) -> dict[str, torch.Tensor]:
    """Converts arrays to tensors. Every float becomes float32."""
    return {
        name: torch.from_numpy(np.array(x, None if x.dtype.kind in "iub" else np.float32))
        for name, x in state.items()
    }


def load(module: torch.nn.Module, tensors: dict[str, torch.Tensor], what: str) -> None:
    """Loads the weights into a module, unless any is missing, extra or of another shape."""
    names = {unwrapped(name): name for name in module.state_dict()}
    shapes = {unwrapped(name): tuple(x.shape) for name, x in module.state_dict().items()}
    buffers = {name for name, _ in module.named_buffers()}
    faults = [f"it has no tensor {name}" for name in shapes if name not in tensors]
    for name, x in tensors.items():
        if name not in shapes and name not in buffers:
            faults.append(f"it has an extra tensor {name}")
        elif shapes.get(name, x.shape) != x.shape:
            faults.append(f"its {name} has the shape {tuple(x.shape)}, not {shapes[name]}")
    if faults := [fault for fault in faults if not any(word in fault for word in _TRAINING_ONLY)]:
        raise MisfitError(what, faults)
    state = module.state_dict()  # It carries version numbers that some modules ask for.
    state.update({names[name]: x for name, x in tensors.items() if shapes.get(name) == x.shape})
    module.load_state_dict(state)
    module.eval()
