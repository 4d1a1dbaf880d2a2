"""Finds the importer for a stored model."""

from collections.abc import Callable
from typing import TypedDict

from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import CONFIG
from rcjax.hosts.host import Host
from rcjax.hosts.importers.saved import PLAIN_RESNETS, SavedModel, check_schema
from rcjax.hosts.importers.timm import open_timm
from rcjax.hosts.importers.torchvision import open_torchvision
from rcjax.hosts.importers.transformers import open_transformers


class _Named(TypedDict, total=False):
    architectures: list[str] | None


# Each gives None for what is not its own, and raises an RcjaxError for what is but won't load.
IMPORTERS: list[Callable[[SavedModel], Host | None]] = [
    open_torchvision,
    open_timm,
    open_transformers,
]


def import_host(name: str) -> Host:
    """Opens a hub name, a folder or a file."""
    model = SavedModel(name)
    try:
        for importer in IMPORTERS:
            if host := importer(model):
                return host
        raise RcjaxError(_why_not(model))
    except RcjaxError as error:
        raise RcjaxError(f"Can't load {name}: {str(error).rstrip('.')}.") from error


def _why_not(model: SavedModel) -> str:
    if model.path.is_file():
        return (
            "a model in one file must be a ResNet's state dict in .safetensors format. Save it "
            "with safetensors.torch.save_file(model.state_dict(), 'model.safetensors')"
        )
    check_schema(config := model.read_json(CONFIG), _Named, CONFIG)
    names = config.get("architectures") or [config.get("model_type", "not stated")]
    return f"its architecture is {names[0]}. {PLAIN_RESNETS}"
