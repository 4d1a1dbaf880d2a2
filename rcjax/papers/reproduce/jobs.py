"""The work behind a table's cells. A job keeps its results, and is safe to run again."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

from ml_collections import ConfigDict

from rcjax.core import outputs
from rcjax.core.errors import RcjaxError
from rcjax.core.formats import Format
from rcjax.core.model_files import CHECKPOINTS, RESULTS
from rcjax.papers import recipes
from rcjax.papers.feature_lenses.host_record import check_unchanged
from rcjax.papers.reproduce.fingerprints import Fingerprints
from rcjax.training.checkpoints import saved_steps
from rcjax.training.config.user_code import code_facts
from rcjax.training.workdir import claiming as workdir
from rcjax.training.workdir.records import Scores, read_results

DONE, TO_DO = "done", "to do"


class Training(NamedTuple):
    """A run in the workdir `path`, to start once the job `after` is done."""

    path: Path
    config: ConfigDict
    after: "Job | None" = None

    def state(self, fingerprints: Fingerprints) -> str:
        """How far the run has got. Refuses one of another config, other data or another host."""
        workdir.check_is_ours(self.path, self.config, flag="--out")
        if not workdir.is_claimed(self.path):
            return TO_DO
        workdir.check_data(
            self.path, fingerprints.data(self.config) | code_facts(self.config), flag="--out"
        )
        if isinstance(self.after, Training) and self.after.state(fingerprints) != DONE:
            return TO_DO  # Running it compares the new host with the old.
        if self.config.experiment == "lenses":
            check_unchanged(self.path, fingerprints.model(self.config.host.model))
        if (self.path / RESULTS).exists():
            return DONE
        return f"at step {saved_steps(self.path / CHECKPOINTS)[-1]:,}"

    def run(self, _: Fingerprints) -> None:
        recipes.run(self.config, self.path)

    def results(self) -> dict[str, Any]:
        return read_results(self.path)


class _Measurement(TypedDict):
    inputs: dict[str, Any]
    fingerprints: NotRequired[dict[str, Any]]
    results: dict[str, Scores]


_MEASUREMENT = Format(version=1, schema=_Measurement)


class Scoring(NamedTuple):
    """A measurement, kept in the file `path`. It is repeated if what it measured has changed.

    Attributes:
      settings: what it was asked for, by key or flag. Other settings are refused.
      depends_on: gives the fingerprints of what it reads, by the setting that names each. None
        stands for a model that is no longer there to compare.
    """

    path: Path
    settings: dict[str, Any]
    depends_on: Callable[[Fingerprints], dict[str, Any]]
    measure: Callable[[], dict[str, Any]]
    after: "Job | None" = None

    def state(self, fingerprints: Fingerprints) -> str:
        """`DONE` if the file is there and up to date. Refuses one that had other settings."""
        try:
            stored = _MEASUREMENT.read(self.path)
        except RcjaxError:  # It is missing, or is some other file, which `run` will back up.
            return TO_DO
        if self.after and self.after.state(fingerprints) != DONE:
            return TO_DO
        then, now = stored.get("fingerprints", {}), self.depends_on(fingerprints)
        same = {key for key, value in now.items() if value in (None, then.get(key))}
        for key, value in json.loads(json.dumps(self.settings)).items():
            if key not in same and stored["inputs"].get(key, value) != value:
                raise RcjaxError(
                    f"{self.path} was measured with {key} as {stored['inputs'][key]!r}, and it is "
                    f"{value!r} now. Delete that file, or use another --out."
                )
        return DONE if same == now.keys() else TO_DO

    def run(self, fingerprints: Fingerprints) -> None:
        record = {"inputs": self.settings, "fingerprints": self.depends_on(fingerprints)}
        outputs.write_record(self.path, record | {"results": self.measure()}, _MEASUREMENT)

    def results(self) -> dict[str, Any]:
        return _MEASUREMENT.read(self.path)["results"]


Job = Training | Scoring


def with_predecessors(job: Job) -> Iterator[Job]:
    if job.after:
        yield from with_predecessors(job.after)
    yield job
