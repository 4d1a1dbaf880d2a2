"""The files of a model that was made elsewhere, and what importers share in reading them."""

import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import huggingface_hub
from huggingface_hub import errors
from msgspec import Meta

from rcjax.core.counts import MAX_SIDE
from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import CONFIG
from rcjax.core.schemas import mismatch

Side = Annotated[int, Meta(ge=1, le=MAX_SIDE)]
Share = Annotated[float, Meta(ge=0.1, le=2)]
PerChannel = Annotated[list[float], Meta(min_length=1, max_length=3)]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PLAIN_RESNETS = "rcjax imports plain ResNets, such as timm/resnet18.a1_in1k"


class SavedModel:
    """One file, a folder, or a name on the hub, whose files are downloaded on demand."""

    def __init__(self, name: str) -> None:
        self.name, self.path = name, Path(name)

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """The content of config.json. It is empty for one file, or a folder without it."""
        lacks_it = self.path.exists() and not (self.path / CONFIG).is_file()
        return {} if lacks_it else self.read_json(CONFIG)

    def fetch(self, file: str) -> Path:
        if not self.path.is_dir():
            return _from_hub(self.name, file)
        if not (self.path / file).is_file():
            raise _lacks(file)
        return self.path / file

    def read_json(self, file: str) -> dict[str, Any]:
        text = self.fetch(file).read_bytes()
        try:
            return dict(json.loads(text))
        except (ValueError, TypeError) as error:
            raise RcjaxError(f"its {file} is not a JSON object") from error


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not name.endswith(".safetensors")


def check_schema(config: dict[str, Any], schema: Any, file: str) -> None:
    if fault := mismatch(config, schema):
        raise RcjaxError(f"its {file} is not as its library writes it: {fault}")


def require(settings: dict[str, Any], **expected: Any) -> None:
    """Refuses a setting that would change the result and leave no trace in the weights."""
    for key, value in expected.items():
        if (found := settings.get(key)) is not None and found != value:
            raise RcjaxError(f"its {key} is {found!r}, not {value!r}. {PLAIN_RESNETS}")


def levels(fractions: Sequence[float]) -> tuple[float, ...]:
    """From the scale of 0 to 1 to that of 0 to 255."""
    return tuple(255.0 * fraction for fraction in fractions)


def _from_hub(repository: str, file: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except errors.RemoteEntryNotFoundError as error:
        raise _lacks(file) from error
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


def _lacks(file: str) -> RcjaxError:
    advice = {
        "config.json": "Give the workdir of a run, or a model's folder in the hub's layout",
        "model.safetensors": "Save the weights in that format; pickled ones are never opened",
        "preprocessor_config.json": "Save the image processor beside the model",
    }
    return RcjaxError(f"it has no {file}. {advice.get(file, '')}")
