"""The files of a model that was made elsewhere, and what its user says about it."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from rcjax.core.counts import MAX_SIDE
from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import CONFIG
from rcjax.core.paths import as_path
from rcjax.core.schemas import mismatch
from rcjax.hosts.importers.hub import Repository, hub_name, missing_error
from rcjax.hosts.importers.options import ImportOptions
from rcjax.hosts.importers.settings import Settings, SettingSources
from rcjax.hosts.importers.state_dicts import State
from rcjax.hosts.importers.tensor_files import read_tensors

Side = Annotated[int, Meta(ge=1, le=MAX_SIDE)]
# Not a tuple: msgspec 0.23 crashes on one in a union with a bounded number.
Pair = Annotated[list[Side], Meta(min_length=2, max_length=2)]
Share = Annotated[float, Meta(ge=0.1, le=2)]
PerChannel = Annotated[list[float], Meta(min_length=1, max_length=3)]

_TASKS = {"multi_label_classification": "labels", "regression": "values"}
_INDEX = ".index.json"
_WEIGHTS = [f"{x}{end}" for x in ("model.safetensors", "pytorch_model.bin") for end in ("", _INDEX)]


class SavedModel:
    """One file, a folder, or a name on the hub, whose files are downloaded on demand."""

    def __init__(self, name: str, options: ImportOptions | None = None) -> None:
        self.name, self.options = name, options or ImportOptions()
        self.hub = Repository(remote) if (remote := hub_name(name)) else None
        self.path = None if self.hub else as_path(name)
        if self.path and not self.path.exists():
            raise missing_error(name)

    @property
    def file(self) -> Path | None:
        """Its path, if it is one file."""
        return self.path if self.path and self.path.is_file() else None

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """The content of config.json. It is empty for one file, or a folder without it."""
        return self.read_json(CONFIG)

    @functools.cached_property
    def state(self) -> State:
        """Every tensor in its file of weights, or in all of that file's shards."""
        if not (path := self.file or self.find(*_WEIGHTS)):
            raise RcjaxError(
                f"it has no {_WEIGHTS[0]}. Save the weights there, or give their own file"
            )
        if not path.name.endswith(_INDEX):
            return read_tensors(path)
        check_schema(
            places := self.read_json(path.name).get("weight_map", ()), dict[str, str], path.name
        )
        shards = sorted({Path(shard).name for shard in places.values()})
        return {k: x for shard in shards for k, x in read_tensors(self._fetch(shard)).items()}

    def sources(self, stated: Settings, usual: Settings) -> SettingSources:
        return SettingSources(self.options.given, stated, usual, self.options.may_guess)

    def head_settings(self, names: Sequence[str]) -> Settings:
        """Reads what the config says of the outputs, which it calls `names`."""
        are_made_up = all(name == f"LABEL_{index}" for index, name in enumerate(names))
        settings = Settings() if are_made_up else Settings(classes=names)
        task = _TASKS.get(str(self.config.get("problem_type")))
        return settings | {"task": task} if task and not self.options.legacy else settings

    def find(self, *files: str) -> Path | None:
        """Returns the first of these files that the model has."""
        if self.hub:
            return self.hub.find(*files)
        paths = [self.path / file for file in files] if self.path else []
        return next(filter(Path.is_file, paths), None)

    def _fetch(self, file: str) -> Path:
        if not (path := self.find(file)):
            raise RcjaxError(f"it has no {file}")
        return path

    def read_json(self, file: str) -> dict[str, Any]:
        """Reads one of the model's files. A missing one gives an empty dict."""
        path = self.find(file)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (ValueError, TypeError, RecursionError) as error:
            raise RcjaxError(f"its {file} is not a JSON object") from error


class FineTuned(SavedModel):
    """A file of weights, with the config of the model that it was fine-tuned from."""

    def __init__(self, base: str, weights: SavedModel) -> None:
        super().__init__(base, dataclasses.replace(weights.options, arch=None))
        self._weights = weights

    @functools.cached_property
    def state(self) -> State:
        return self._weights.state

    def sources(self, stated: Settings, usual: Settings) -> SettingSources:
        """Takes the base model's settings only as defaults, which fine-tuning may have changed."""
        usual = usual | stated
        usual.pop("classes", None)
        usual.pop("task", None)
        return super().sources(Settings(), usual)


def check_schema(config: Any, schema: Any, file: str) -> None:
    if fault := mismatch(config, schema):
        raise RcjaxError(f"its {file} is not as its library writes it: {fault}")
