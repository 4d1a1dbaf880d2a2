"""The files of a model that was made elsewhere, and what its user says about it."""

import dataclasses
import functools
import json
import re
from pathlib import Path
from typing import Annotated, Any

import huggingface_hub
from huggingface_hub import errors
from msgspec import Meta

from rcjax.core.counts import MAX_SIDE
from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import CONFIG, MODEL_SUFFIXES
from rcjax.core.schemas import mismatch
from rcjax.hosts.importers.choices import Choices
from rcjax.hosts.importers.settling import Parties, Setup
from rcjax.hosts.importers.state_dicts import State
from rcjax.hosts.importers.tensor_files import read_tensors

Side = Annotated[int, Meta(ge=1, le=MAX_SIDE)]
Share = Annotated[float, Meta(ge=0.1, le=2)]
PerChannel = Annotated[list[float], Meta(min_length=1, max_length=3)]

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


class _MissingError(RcjaxError):
    """The model is there, and has no such file."""


class SavedModel:
    """One file, a folder, or a name on the hub, whose files are downloaded on demand."""

    def __init__(self, name: str, choices: Choices | None = None) -> None:
        self.name, self.path, self.choices = name, Path(name), choices or Choices()
        self._download = functools.cache(functools.partial(_from_hub, name))

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """The content of config.json. It is empty for one file, or a folder without it."""
        return self.read_json(CONFIG)

    @functools.cached_property
    def state(self) -> State:
        """Every tensor in its file of weights, or in all of that file's shards."""
        if self.path.is_file():
            return read_tensors(self.path)
        for file in _WEIGHTS:
            if path := self.find(file):
                return read_tensors(path)
            if index := self.read_json(f"{file}.index.json"):
                check_schema(index.get("weight_map"), dict[str, str], f"{file}.index.json")
                shards = sorted({Path(shard).name for shard in index["weight_map"].values()})
                return {
                    k: x for shard in shards for k, x in read_tensors(self.fetch(shard)).items()
                }
        raise RcjaxError(f"it has no {_WEIGHTS[0]}. Save the weights there, or give their own file")

    def parties(self, stated: Setup, usual: Setup) -> Parties:
        return Parties(self.choices.setup, stated, usual, self.choices.may_guess)

    def fetch(self, file: str) -> Path:
        if not self.path.exists():
            return self._download(file)
        if not (self.path / file).is_file():
            raise _MissingError(f"it has no {file}")
        return self.path / file

    def find(self, file: str) -> Path | None:
        try:
            return self.fetch(file)
        except _MissingError:
            return None

    def read_json(self, file: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        path = self.find(file)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (ValueError, TypeError, RecursionError) as error:
            raise RcjaxError(f"its {file} is not a JSON object") from error


class Borrowing(SavedModel):
    """A file of weights, with the config of the model that it was fine-tuned from."""

    def __init__(self, base: str, weights: SavedModel) -> None:
        super().__init__(base, dataclasses.replace(weights.choices, arch=None))
        self.state = weights.state

    def parties(self, stated: Setup, usual: Setup) -> Parties:
        """The fine-tuning may have changed any of it."""
        usual = usual | stated
        usual.pop("classes", None)
        return super().parties(Setup(), usual)


def is_hub_name(name: str) -> bool:
    is_file = name.lower().endswith(MODEL_SUFFIXES)
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not is_file


def check_schema(config: Any, schema: Any, file: str) -> None:
    if fault := mismatch(config, schema):
        raise RcjaxError(f"its {file} is not as its library writes it: {fault}")


def _from_hub(repository: str, file: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except errors.RemoteEntryNotFoundError as error:
        raise _MissingError(f"it has no {file}") from error
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, errors.HFValidationError) as error:
        raise RcjaxError(
            f"it is not a folder here, and huggingface.co gave no {file} for it. Check the name, "
            "the connection, and for a private model `hf auth login`"
        ) from error
    except Exception as error:  # The hub's HTTP client, which varies by release, has its own.
        raise RcjaxError(
            f"the download of {file} failed ({type(error).__name__}: {error}). Check the "
            "connection and the free space, and run it again"
        ) from error
