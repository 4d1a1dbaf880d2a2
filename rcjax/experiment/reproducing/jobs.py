"""The work behind a table's cells. A job keeps its results, and is safe to run again."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from rcjax.errors import RcjaxError
from rcjax.experiment import workdir
from rcjax.experiment.running import train_and_evaluate
from rcjax.storage import read_json, write_json
from rcjax.training.checkpoints import saved_steps

DONE, TO_DO = "done", "to do"


class Training(NamedTuple):
    """A run in the workdir `path`, to start once the job `after` is done."""

    path: Path
    config: ConfigDict
    after: "Job | None" = None

    def state(self) -> str:
        workdir.check_is_ours(self.path, self.config, flag="--out")
        if (self.path / workdir.RESULTS).exists():
            return DONE
        steps = saved_steps(self.path / workdir.CHECKPOINTS)
        return f"at step {steps[-1]:,}" if steps else TO_DO

    def run(self) -> None:
        train_and_evaluate(self.config, self.path)

    def results(self) -> dict[str, Any]:
        return read_json(self.path / workdir.RESULTS)


class Scoring(NamedTuple):
    """A measurement, kept in the file `path` with the `inputs` that it depends on."""

    path: Path
    inputs: dict[str, Any]
    measure: Callable[[], dict[str, Any]]
    after: "Job | None" = None

    def state(self) -> str:
        if not self.path.exists():
            return TO_DO
        stored = read_json(self.path)["inputs"]
        for key, value in json.loads(json.dumps(self.inputs)).items():
            if stored.get(key, value) != value:
                raise RcjaxError(
                    f"{self.path} was measured with {key} as {stored[key]!r}, and it is "
                    f"{value!r} now. Delete that file, or use another --out."
                )
        return DONE

    def run(self) -> None:
        write_json(self.path, {"inputs": self.inputs, "results": self.measure()})

    def results(self) -> dict[str, Any]:
        return read_json(self.path)["results"]


Job = Training | Scoring


def with_predecessors(job: Job) -> Iterator[Job]:
    if job.after:
        yield from with_predecessors(job.after)
    yield job
