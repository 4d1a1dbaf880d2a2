"""What a user says about a model that was made elsewhere."""

import dataclasses
from typing import Any, get_args

import numpy as np

from rcjax.core.counts import MAX_SIDE, as_count
from rcjax.core.errors import RcjaxError, choose
from rcjax.core.sizes import Size
from rcjax.hosts.importers.settings import REQUIRED, Filter, Settings
from rcjax.hosts.spatial.layouts import LAYOUTS
from rcjax.hosts.tasks import TASKS


@dataclasses.dataclass(frozen=True)
class ImportOptions:
    """The options of `rcjax import`.

    Attributes:
      given: the preprocessing, the task and the classes.
      arch: the architecture of a file that holds only weights.
      key: the prefix, in a checkpoint, of the tensors to use.
      output: which of an ONNX file's outputs to use.
      always_check: checks even weights that need no PyTorch against it, if it is installed.
      may_guess: the `REQUIRED` settings that the caller will verify in some other way.
    """

    given: Settings = dataclasses.field(default_factory=Settings)  # type: ignore[arg-type]
    arch: str | None = None
    key: str | None = None
    output: str | None = None
    always_check: bool = False
    may_guess: frozenset[str] = frozenset()

    @property
    def embedding(self) -> bool:
        return self.given.get("task") == "embedding"

    @property
    def legacy(self) -> bool:
        """Whether to guess as release 0.1 did, for a repair whose fingerprint will verify that."""
        return self.may_guess == REQUIRED


def given_settings(**arguments: Any) -> Settings:
    """Validates the arguments of a public function. Those that are None are left out."""
    given: Any = {name: value for name, value in arguments.items() if value is not None}
    if "size" in given:
        given["size"] = _as_size(given["size"])
    if "resize" in given:
        given["resize"] = as_count(given["resize"], "The resize in pixels", high=MAX_SIDE)
    for name in given.keys() & {"mean", "std"}:
        given[name] = _as_fractions(given[name], name)
    if "interpolation" in given:
        choose(dict.fromkeys(get_args(Filter)), given["interpolation"], "interpolation")
    if "letterbox" in given:
        given["letterbox"] = as_count(given["letterbox"], "The letterbox's level", low=0, high=255)
        if given.keys() & {"resize", "squash"}:
            raise RcjaxError(
                "--letterbox fits the whole picture in, so leave out --resize and --squash."
            )
    if "boxes" in given:
        choose(LAYOUTS, given["boxes"], "layout of boxes")
        if given.setdefault("task", "boxes") != "boxes":
            raise RcjaxError(f"--boxes is for --task boxes, not {given['task']}.")
    if "task" in given:
        choose(TASKS, given["task"], "task")
    if given.get("task") == "embedding" and "classes" in given:
        raise RcjaxError("An embedding has no classes. Leave out the classes, or the task.")
    return given


def _as_size(size: Any) -> Size:
    sides = size if np.shape(size) == (2,) else (size, size)
    return Size(*(as_count(side, "The size in pixels", high=MAX_SIDE) for side in sides))


def _as_fractions(values: Any, name: str) -> list[float]:
    try:
        fractions = np.ravel(np.array(values, float))
    except (TypeError, ValueError):
        fractions = np.array([])
    if len(fractions) not in (1, 3) or not np.isfinite(fractions).all():
        raise RcjaxError(f"The {name} must be one number or three, such as 0.485,0.456,0.406.")
    if abs(fractions).max() > 2:
        raise RcjaxError(
            f"The {name} is on the scale of 0 to 1, as in torchvision. Divide it by 255."
        )
    if name == "std" and fractions.min() <= 0:
        raise RcjaxError("The std must be above 0.")
    return fractions.tolist()
