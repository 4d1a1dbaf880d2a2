"""Orbax checkpoints, in a folder with one entry per saved step."""

from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from rcjax.errors import RcjaxError
from rcjax.storage import FORMAT_VERSION
from rcjax.training.step import TrainState, Variables

_KEEP = 2


def saved_steps(folder: Path) -> list[int]:
    """The steps that are saved whole, oldest first. Orbax renames a folder once it is complete."""
    return sorted(int(entry.name) for entry in folder.glob("*") if entry.name.isdecimal())


def load_variables(folder: Path) -> Variables:
    """The newest checkpoint's model, without its optimiser. Writes nothing."""
    return _load(folder / str(saved_steps(folder)[-1]), "variables")


def _load(checkpoint: Path, part: str) -> Any:
    try:
        return ocp.load(checkpoint.resolve(), checkpointable_name=part)
    except Exception as error:  # Orbax and TensorStore raise many kinds, bare Exception included.
        raise RcjaxError(
            f"The checkpoint {checkpoint} is damaged. Move it away to use the one before."
        ) from error


class Checkpoints:
    """Saves in the background, and keeps the last two steps.

    Arrays are stored as plain host arrays, so they open on any number of devices. The optimiser's
    state is stored as a list of arrays, so it doesn't depend on the names of optax's classes.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._checkpointer = ocp.training.Checkpointer(
            folder.resolve(),
            preservation_policy=ocp.training.preservation_policies.LatestN(_KEEP),
            cleanup_tmp_directories=True,
        )

    def restore(self, like: TrainState) -> tuple[TrainState, dict[str, Any]]:
        """The newest state and the notes saved with it. `like` gives the state's structure."""
        step = saved_steps(self.folder)[-1]
        checkpoint = self.folder / str(step)
        optimizer_state = jax.tree.unflatten(
            jax.tree.structure(like.optimizer_state), _load(checkpoint, "optimizer")
        )
        state = TrainState(like.step + step, _load(checkpoint, "variables"), optimizer_state)
        notes: Any = ocp.checkpointables_metadata(checkpoint.resolve()).custom_metadata
        return state, notes

    def save(self, state: TrainState, notes: dict[str, Any]) -> None:
        """Saves a state that is on the host, with `notes` as JSON."""
        self._checkpointer.save_checkpointables_async(
            int(state.step),
            {"variables": state.variables, "optimizer": jax.tree.leaves(state.optimizer_state)},
            force=True,
            custom_metadata={"format_version": FORMAT_VERSION, **notes},
        )

    def close(self) -> None:
        """Waits for the last save."""
        self._checkpointer.close()
