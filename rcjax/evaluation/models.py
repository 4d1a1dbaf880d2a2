"""The model that a public measure or plot is given."""

from rcjax.core.paths import PathLike
from rcjax.hosts.predictor import Predictor

Model = PathLike | Predictor


def as_predictor(model: Model) -> Predictor:
    """Opens a model that is given by its name or path."""
    if isinstance(model, Predictor):
        return model
    from rcjax.api.models import load  # Late, as that layer imports this one.

    return load(model)
