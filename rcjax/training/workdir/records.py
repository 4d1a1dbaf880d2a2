"""The formats of the JSON files in a workdir, and their readers."""

import re
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from ml_collections import ConfigDict

from rcjax.changes import old_names
from rcjax.core.errors import RcjaxError
from rcjax.core.formats import Format
from rcjax.core.model_files import CONFIG, DATA, RESULTS
from rcjax.core.schemas import Count, Digest, edited_error, mismatch
from rcjax.training.config.limits import NAMING_CHANGES, validated
from rcjax.training.config.settings import flatten

Scores = dict[str, float]  # By distortion.

# A missing key takes its default, except these, whose default could describe another model.
_DEFINING_KEYS = {
    "rccnn": "data.size data.crop data.mean data.std data.exif "
    "model.name model.width model.stem_pool model.dtype",
    "lenses": "data.exif method.name method.turns method.scales method.groups method.upright_prior",
}


class _Config(TypedDict):
    """What marks a config as a run's. `limits` has the schema of its keys."""

    experiment: Literal["rccnn", "lenses"]


class _Data(TypedDict):
    classes: list[str]
    channels: Literal[1, 3]
    train: Count
    held_out: Count
    exact_pixels: NotRequired[bool]
    loss_file: NotRequired[Digest]
    fingerprint: NotRequired[Digest]


class _Confusion(TypedDict):
    label: str
    answer: str
    share: float


class _Results(TypedDict):
    split: str
    examples: Count
    skipped_images: list[str]
    turn_accuracy: NotRequired[float]
    by_class: NotRequired[dict[str, Scores]]
    confusions: NotRequired[dict[str, list[_Confusion]]]


CONFIG_FORMAT = Format(version=1, schema=_Config)
DATA_FORMAT = Format(version=1, schema=_Data)
RESULTS_FORMAT = Format(version=1, schema=_Results)


def read_config(workdir: Path) -> ConfigDict:
    stored = CONFIG_FORMAT.read(workdir / CONFIG)
    settings = flatten(stored)
    for key in _DEFINING_KEYS[stored["experiment"]].split():
        if key not in settings:
            raise edited_error(workdir / CONFIG, f"it lacks {key}")
    for key in NAMING_CHANGES:
        if isinstance(settings.get(key), str):
            settings[key] = old_names.current(settings[key])
    try:
        return validated(settings)
    except RcjaxError as error:
        raise edited_error(workdir / CONFIG, re.sub(" Did you mean .*", "", str(error))) from error


def read_model_facts(workdir: Path) -> dict[str, Any]:
    """The data.json of a run that trained a classifier."""
    facts = DATA_FORMAT.read(workdir / DATA)
    if len(set(facts["classes"])) < 2:
        raise edited_error(workdir / DATA, "it must name two different classes or more")
    return facts


def read_results(workdir: Path) -> dict[str, Any]:
    """The content of results.json. Each key beyond the schema must be a measure by distortion."""
    results = RESULTS_FORMAT.read(file := workdir / RESULTS)
    measures = {key: results[key] for key in results if key not in _Results.__annotations__}
    for key, scores in measures.items():
        if fault := mismatch(scores, Scores):
            raise edited_error(file, f"in {key}, {fault}")
    scored = set(measures.get("top1") or measures.get("agreement", ()))
    columns = [set(measures[key]) for key in measures if re.search("top[15]|agreement", key)]
    if "none" not in scored or any(column != scored for column in columns):
        raise edited_error(file, "it lacks some of its scores")
    return results | {key: old_names.with_current_keys(x) for key, x in measures.items()}
