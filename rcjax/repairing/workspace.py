"""Where a fit trains its modules and keeps its finished stages, so that it can resume."""

import contextlib
import dataclasses
import hashlib
import logging
import math
import shutil
from collections.abc import Callable, Generator, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import filelock
import jax
import numpy as np
import optax
import platformdirs
from jaxtyping import Array, Float

from rcjax.changes.change import example_keys
from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import FITTING, unfinished_repairs
from rcjax.core.parallel import first_device
from rcjax.core.paths import is_remote
from rcjax.core.trees import count
from rcjax.repairing import parts
from rcjax.repairing.parts import Bound
from rcjax.training.loop import Cadence, train
from rcjax.training.step import Loss, Method, Variables

logger = logging.getLogger(__name__)

T = TypeVar("T")

# (module, frozen variables, batch, a key for each example) -> the loss of each example.
Objective = Callable[[Bound, Any, Any, Array], Float[Array, "batch"]]

_CHECKPOINTS = 4  # In the training of one module.


@dataclasses.dataclass(frozen=True)
class Workspace:
    """The settings and the saved progress of one fit.

    Attributes:
      seed: of every module's start and batches.
      budget: the share of the usual steps and simulated pictures that the fit spends.
      folder: holds what is finished. Without one, nothing is saved.
    """

    seed: int = 0
    budget: float = 1
    folder: Path | None = None

    def afford(self, usual: float, least: int = 1) -> int:
        """The budget's share of a usual count."""
        return max(least, math.ceil(self.budget * usual))

    def stage(self, name: str, compute: Callable[[], T]) -> T:
        """`compute()`, unless an earlier run saved its result. It must suit `parts.split`."""
        if not self.folder:
            return compute()
        file = self.folder / f"{name}.safetensors"
        if file.exists():
            return parts.join(*parts.read(file))
        result = compute()
        parts.write(file, *parts.split(result))
        return result

    def train(
        self,
        title: str,
        start: Bound,
        objective: Objective,
        optimizer: optax.GradientTransformation,
        draw: Callable[[np.random.Generator], Any],
        steps: int,
        frozen: Any = None,
    ) -> Bound:
        """Fits a module with the one trainer, from its last checkpoint if it has one.

        Args:
          title: names the progress bar and the checkpoints, and so must be unique in the fit.
          start: the module, with the variables to start from.
          objective, optimizer: what to minimise, and how.
          draw: makes a batch from its step's generator.
          steps: the number of batches.
          frozen: arrays that the objective reads and can't change.
        """

        def batches(first: int, last: int) -> Generator[Any, None, None]:
            for step in range(first, last):
                batch = draw(np.random.default_rng([self.seed, step]))
                yield batch, np.arange(count(batch))

        def loss(variables: Variables, frozen: Variables, batch: Any, key: Array) -> Loss:
            examples, places = batch
            keys = example_keys(key, places)
            module = start.replace(variables=variables)
            return Loss(objective(module, frozen["frozen"], examples, keys), {}, {})

        apply: Any = start.module.apply
        every = math.ceil(steps / _CHECKPOINTS)
        variables = train(
            Method(lambda _: start.variables, loss, apply),
            optimizer,
            batches,
            workdir=self.folder and self.folder / title,
            cadence=Cadence(steps, log_every=50, eval_every=steps, checkpoint_every=every),
            seed=self.seed,
            frozen={"frozen": frozen},
            devices=first_device(),  # Several would spend such small steps waiting for each other.
            part=title,
        )
        return start.replace(variables=jax.device_get({x: variables[x] for x in start.variables}))


@contextlib.contextmanager
def progress_in(out: Path, job: object) -> Iterator[Path]:
    """Yields a hidden folder for the fit that `repr(job)` identifies, which goes if that succeeds.

    A fit that fails keeps its folder if it saved something. Any other fit's folder is stale.
    """
    digest = hashlib.sha256(repr([job, metadata.version("rcjax")]).encode()).hexdigest()
    parent = Path(platformdirs.user_cache_dir("rcjax"), digest) if is_remote(out) else out
    made = [path for path in (parent, *parent.parents) if not path.exists()]
    folder, lock = parent / f"{FITTING}{digest[:12]}", parent / f"{FITTING}lock"
    parent.mkdir(parents=True, exist_ok=True)
    try:
        holding = filelock.FileLock(lock).acquire(blocking=False)
    except filelock.Timeout as error:
        raise RcjaxError(f"Another repair is being fitted in {parent}.") from error
    try:
        with holding:
            if folder.exists():
                logger.info("Resuming the repair that was stopped.")
            elif unfinished_repairs(parent):
                logger.warning("Starting again, as the stopped repair had other photos or options.")
            folder.mkdir(exist_ok=True)
            yield folder
            for stale in unfinished_repairs(parent):
                shutil.rmtree(stale)
    finally:
        lock.unlink(missing_ok=True)
        for path in (folder, *made):
            with contextlib.suppress(OSError):
                path.rmdir()
