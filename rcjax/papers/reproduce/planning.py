"""Which job fills each cell of a table."""

import contextlib
import dataclasses
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.core.paths import as_path
from rcjax.data.images import BrokenImageError
from rcjax.data.sources import open_source
from rcjax.hosts.predictor import predictor_of
from rcjax.papers.feature_lenses import recipe as lenses
from rcjax.papers.opening import open_host
from rcjax.papers.reproduce.fingerprints import Fingerprints
from rcjax.papers.reproduce.jobs import Job, Scoring, Training
from rcjax.papers.reproduce.tables import HOST, SIFT, Column, Row
from rcjax.searching.retrieval import retrieval_files, score_retrieval
from rcjax.training.config.limits import validated
from rcjax.training.config.settings import (
    flatten,
    get_config,
    split_name,
    update_from_text,
    with_defaults,
)

RECIPES = {
    "sample": "sample",
    "mnist": "tfds:mnist",
    "cifar10": "tfds:cifar10",
    "imagenet": "tfds:imagenet2012",
}
_THUMBNAIL = 64  # Pixels on the short side.
SIFT_WORDS = 4096
UNNAMED = "?"  # A dry run needs no folder of objects.


def recipe_for(data: str) -> str:
    """The recipe that is made for the data, or else for pictures like its first."""
    for recipe, source in RECIPES.items():
        if data == source:
            return recipe
    opened = open_source(data)
    for index in range(opened.train.size):
        with contextlib.suppress(BrokenImageError):
            if min(opened.train.read(index)[0].shape[:2]) > _THUMBNAIL:
                return "imagenet"
            break
    return "mnist" if opened.channels == 1 else "cifar10"


@dataclasses.dataclass(frozen=True)
class Planner:
    """Makes the job for a cell. It is named by what it runs, so tables in one `out` share it.

    Attributes:
      variants: those that every config gets: its recipe, and maybe its size.
      overrides: command-line text by key, for every config.
      objects, distractors: the folders to score retrieval on, in place of accuracy.
    """

    experiment: str
    data: str
    out: Path
    variants: tuple[str, ...]
    overrides: Mapping[str, str]
    objects: str | None = None
    distractors: str | None = None

    def job(self, row: Row, column: Column, seed: int) -> Job:
        if self.experiment == "lenses":
            return self._lens_job(row.run, seed)
        if not self.objects:
            return self._rccnn_run(row.run, column.variant, seed)
        return self._retrieval(row.run, column.variant, seed)

    def _rccnn_run(self, run: str, transform: str, seed: int) -> Training:
        config = self._config(run, seed, transform)
        if config.method.transform == "none" and transform != "RTS":  # One run serves all columns.
            return self._rccnn_run(run, "RTS", seed)
        return Training(self.out / self._name(run, transform, f"seed{seed}"), config)

    def _retrieval(self, run: str, transform: str, seed: int) -> Scoring:
        objects, distractors = str(self.objects), self.distractors
        settings = {"--retrieval": _absolute(objects), "--distractors": _absolute(distractors)}
        model = None if run == SIFT else self._rccnn_run(run, transform, seed)

        def depends_on(fingerprints: Fingerprints) -> dict[str, Any]:
            pictures = fingerprints.pictures
            return {
                "--retrieval": pictures(objects, of_objects=True) if objects != UNNAMED else None,
                "--distractors": pictures(distractors, of_objects=False) if distractors else "",
                "model": fingerprints.model(str(model.path)) if model else "",
            }

        def measure() -> dict[str, Any]:
            models = {str(model.path): predictor_of(open_host(model.path))} if model else {}
            files = retrieval_files(objects, distractors)
            (scores,) = score_retrieval(models, *files, None if model else SIFT_WORDS).values()
            return {"ns": {kind: each["score"] for kind, each in scores.items()}}

        name = model.path.name if model else SIFT
        return Scoring(self.out / f"{name}-retrieval.json", settings, depends_on, measure, model)

    def _lens_job(self, run: str, seed: int) -> Job:
        """The rows of one seed share a host, unless a row asks for another."""
        name, *settings = _words(run)
        config = self._config(shlex.join(["lenses", *settings]) if name == HOST else run, seed)
        shares_host = _host_inputs(config) == _host_inputs(self._config("lenses", seed))
        host_name = self._name(HOST, "" if shares_host else run)
        host = None
        if not config.host.model:
            parallel.check_batch_size(config.host.batch_size, "host.batch_size")
            host = Training(self.out / f"{host_name}-seed{seed}", lenses.config_of_host(config))
            config.host.model = _absolute(host.path)
        scores = Scoring(
            self.out / f"{host.path.name if host else host_name}-scores.json",
            _host_inputs(config),
            lambda fingerprints: {
                "data.source": fingerprints.data(config)["fingerprint"],
                "host.model": fingerprints.model(config.host.model),
            },
            lambda: lenses.score_host(config),
            host,
        )
        if name == HOST:
            return scores
        # Scoring a pretrained host finds out early whether the data's classes are its own.
        return Training(self.out / self._name(run, f"seed{seed}"), config, host or scores)

    def _config(self, run: str, seed: int, *variants: str) -> ConfigDict:
        name, *settings = _words(run)
        if "=" in name and ".py" not in name:
            raise RcjaxError(f'Put a row and its settings in one pair of quotes: "conv {name}".')
        file, own = split_name(name if ".py" in name else f"{self.experiment}:{name}")
        try:
            config = with_defaults(
                get_config(f"{file}:{','.join([*own, *self.variants, *variants])}")
            )
        except RcjaxError as error:
            rule = "A row is paper, a method's variant or a .py file, and spaces separate rows."
            raise RcjaxError(f"Can't make the row {name!r}. {rule} {error}") from error
        if config.experiment != self.experiment:
            raise RcjaxError(f"{name} is a {config.experiment} config, and can't join this table.")
        texts = {**self.overrides, **dict(setting.split("=", 1) for setting in settings)}
        for key, flag in {"seed": "--seeds", "data.source": "--data"}.items():
            if key in texts:
                raise RcjaxError(f"A table sets {key} by itself. Use {flag}.")
        update_from_text(config, texts)
        config.data.source, config.seed = self.data, seed
        return validated(config)

    def _name(self, *parts: str) -> str:
        words = " ".join([self.experiment, *self.variants, *parts])
        return re.sub(r"[^\w.=+]+", "-", words).strip("-")


def _host_inputs(config: ConfigDict) -> dict[str, Any]:
    """The keys that a host and its scores depend on."""
    read = ("host.", "data.", "eval.split", "eval.examples")
    inputs = {key: value for key, value in flatten(config).items() if key.startswith(read)}
    del inputs["data.train_examples"]
    return inputs


def _words(run: str) -> list[str]:
    try:
        words = shlex.split(run)
    except ValueError:
        words = []
    if not words or not all("=" in setting for setting in words[1:]):
        raise RcjaxError(f"A row is a variant or a .py file, then any KEY=VALUE. Got {run!r}.")
    return words


def _absolute(path: str | Path | None) -> str | None:
    return str(as_path(path).resolve()) if path else None
