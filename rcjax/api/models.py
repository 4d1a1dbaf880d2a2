"""Opens a stored model. Each kind imports only what it needs, as that takes seconds."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import is_repair, is_run, unfinished_repairs
from rcjax.core.paths import PathLike, as_path, kind_of
from rcjax.hosts.predictor import Model, Predictor, predictor_of
from rcjax.models.finite import check_weights
from rcjax.papers.opening import find_host, name_of, open_host
from rcjax.repairing import files


def load(model: PathLike, *, host: Model | None = None) -> Predictor:
    """Opens a model, with its preprocessing and class names.

    Args:
      model: a workdir, at its newest checkpoint; the folder of an imported or a repaired model; or
        whatever `import_model` takes with no options, such as a hub name or an .onnx file.
      host: for lenses or a repair that holds no copy of its host, where that is now; or the host
        itself if it came from `from_flax` or `from_function`.

    Returns:
      A `Predictor`, to predict or embed with, or to give to the other functions.

    Raises:
      RcjaxError: there is no such model, its architecture can't be imported, or the lenses were
        trained on another host.
    """
    folder = as_path(name_of(model))
    if _is_lens_run(folder):
        predictor = _open_lens_run(folder, host)
    elif is_repair(folder):
        predictor = _open_repair(folder, host)
    elif kind_of(folder) == "folder" and unfinished_repairs(folder):
        raise RcjaxError(f"The repair in {model} isn't finished. Run its command again to resume.")
    elif host is not None:
        raise RcjaxError(f"{model} has no lenses, so it takes no host.")
    else:
        return predictor_of(open_host(model))
    check_weights(predictor.variables)  # A host checks only its own.
    return predictor


def as_predictor(model: Model) -> Predictor:
    return model if isinstance(model, Predictor) else load(model)


def _open_repair(folder: Path, moved_to: Model | None) -> Predictor:
    record = files.FOLDER.read_record(folder)
    repair = files.restore(folder, record, find_host(folder, record["host"], moved_to))
    return repair.predictor(record["report"])


class Loaded(NamedTuple):
    predictor: Predictor
    folder: Path | None


def load_all(
    models: Model | Iterable[Model] | Mapping[str, Model], host: Model | None
) -> dict[str, Loaded]:
    """Opens several models, under distinct names. `host` is for those that have one."""
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        named = {}
        several = isinstance(models, Iterable) and not isinstance(models, str)
        for model in models if several else [models]:  # type: ignore[union-attr, list-item]
            name = "model" if isinstance(model, Predictor) else name_of(model)
            name = name.encode(errors="backslashreplace").decode()  # A plot can't draw stray bytes.
            named[f"{name} ({len(named) + 1})" if name in named else name] = model
    if not named:
        raise RcjaxError("Give at least one model.")

    def open_one(model: Model) -> Loaded:
        if isinstance(model, Predictor):
            return Loaded(model, None)
        folder = as_path(name_of(model))
        has_host = _is_lens_run(folder) or is_repair(folder)
        return Loaded(load(model, host=host if has_host else None), folder)

    return {name: open_one(model) for name, model in named.items()}


def _is_lens_run(folder: Path) -> bool:
    if not is_run(folder):
        return False
    from rcjax.training.workdir.records import read_config

    return read_config(folder).experiment == "lenses"


def _open_lens_run(folder: Path, host: Model | None) -> Predictor:
    from rcjax.papers.feature_lenses import recipe
    from rcjax.training.workdir.claiming import open_run

    return recipe.load(open_run(folder), folder, host)
