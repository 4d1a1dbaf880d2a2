"""Image models that hold up when pictures are rotated, scaled or shifted.

The names here are the whole public interface. Submodules are private and may change, except
`measures` and `plots`.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Imported on first use, so that `rcjax --help` doesn't wait for JAX.
_MODULES = {
    "Affine": "geometry",
    "Predictor": "predictor",
    "RcjaxError": "errors",
    "audit": "experiment.auditing",
    "consistency_loss": "losses",
    "from_flax": "hosts.linen",
    "get_config": "experiment.config",
    "load": "experiment.loading",
    "read_image": "data.images",
    "repair": "experiment.repairing",
    "retrieval": "experiment.searching",
    "search": "experiment.searching",
    "tac_loss": "losses",
    "train_and_evaluate": "experiment.running",
    "warp": "geometry",
    "with_variants": "experiment.config",
}
_PUBLIC_MODULES = ["measures", "plots"]
__all__ = list(_MODULES) + _PUBLIC_MODULES

if TYPE_CHECKING:
    from rcjax import measures as measures
    from rcjax import plots as plots
    from rcjax.data.images import read_image as read_image
    from rcjax.errors import RcjaxError as RcjaxError
    from rcjax.experiment.auditing import audit as audit
    from rcjax.experiment.config import get_config as get_config
    from rcjax.experiment.config import with_variants as with_variants
    from rcjax.experiment.loading import load as load
    from rcjax.experiment.repairing import repair as repair
    from rcjax.experiment.running import train_and_evaluate as train_and_evaluate
    from rcjax.experiment.searching import retrieval as retrieval
    from rcjax.experiment.searching import search as search
    from rcjax.geometry import Affine as Affine
    from rcjax.geometry import warp as warp
    from rcjax.hosts.linen import from_flax as from_flax
    from rcjax.losses import consistency_loss as consistency_loss
    from rcjax.losses import tac_loss as tac_loss
    from rcjax.predictor import Predictor as Predictor


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_MODULES:
        return importlib.import_module(f"rcjax.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'rcjax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rcjax.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
