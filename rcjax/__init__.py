"""Image models that hold up when pictures are rotated, scaled or shifted.

The names here are the whole public interface. Submodules are private and may change, except
`measures` and `plots`.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.8.0"

# Imported on first use, so that `rcjax --help` doesn't wait for JAX.
_MODULES = {
    "Affine": "core.geometry",
    "Predictor": "hosts.predictor",
    "RcjaxError": "core.errors",
    "audit": "api.auditing",
    "consistency_loss": "core.losses",
    "export": "api.exporting",
    "from_flax": "api.wrapping",
    "from_function": "api.wrapping",
    "get_config": "training.config.settings",
    "import_model": "api.importing",
    "load": "api.models",
    "read_image": "data.images",
    "repair": "api.repairing",
    "retrieval": "api.searching",
    "search": "api.searching",
    "straighten": "api.straightening",
    "tac_loss": "core.losses",
    "train_and_evaluate": "api.training",
    "warp": "core.geometry",
    "with_variants": "training.config.settings",
}
_PUBLIC_MODULES = ["measures", "plots"]
__all__ = list(_MODULES) + _PUBLIC_MODULES

if TYPE_CHECKING:
    from rcjax import measures as measures
    from rcjax import plots as plots
    from rcjax.api.auditing import audit as audit
    from rcjax.api.exporting import export as export
    from rcjax.api.importing import import_model as import_model
    from rcjax.api.models import load as load
    from rcjax.api.repairing import repair as repair
    from rcjax.api.searching import retrieval as retrieval
    from rcjax.api.searching import search as search
    from rcjax.api.straightening import straighten as straighten
    from rcjax.api.training import train_and_evaluate as train_and_evaluate
    from rcjax.api.wrapping import from_flax as from_flax
    from rcjax.api.wrapping import from_function as from_function
    from rcjax.core.errors import RcjaxError as RcjaxError
    from rcjax.core.geometry import Affine as Affine
    from rcjax.core.geometry import warp as warp
    from rcjax.core.losses import consistency_loss as consistency_loss
    from rcjax.core.losses import tac_loss as tac_loss
    from rcjax.data.images import read_image as read_image
    from rcjax.hosts.predictor import Predictor as Predictor
    from rcjax.training.config.settings import get_config as get_config
    from rcjax.training.config.settings import with_variants as with_variants


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_MODULES:
        return importlib.import_module(f"rcjax.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'rcjax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rcjax.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
