"""The files that make up each kind of stored model."""

import os
import re
from pathlib import Path

from rcjax.core.paths import is_remote, kind_of, read_bytes

CONFIG = "config.json"
DATA = "data.json"
HOST = "host.json"
RESULTS = "results.json"
METRICS = "metrics.jsonl"
CHECKPOINTS = "checkpoints"
START = "starting-model"
LOCK = ".lock"
RUN_PARTS = (CONFIG, DATA, HOST, RESULTS, METRICS, CHECKPOINTS, START)

REPAIR = "repair.json"
REPAIR_ARRAYS = r"lenses-[0-9a-f]{12}\.safetensors"
FITTING = ".rcjax-fitting-"  # Then a digest: the progress of a repair that isn't finished.
ATTACHMENT = r"host-[0-9a-f]{12}"  # A repair's copy of its host, or an import's of its ONNX file.

IMPORT = "import.json"
IMPORT_ARRAYS = r"weights-[0-9a-f]{12}\.safetensors"

PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".pth.tar", ".pt.tar", ".pkl")
MODEL_SUFFIXES = (".safetensors", ".onnx", *PICKLE_SUFFIXES)

_PRETRAINED_WEIGHTS = "model.safetensors"
_PRETRAINED_GRAPH = "model.onnx"
_PRETRAINED_CONFIGS = (CONFIG, "preprocessor_config.json", "processor_config.json")
_PRETRAINED_SHARDS = r"(model.*\.safetensors|pytorch_model.*\.bin)(\.index\.json)?"


def is_run(folder: Path) -> bool:
    """Tells a run, even with a damaged config.json, from a hub model, which has one too."""
    if not kind_of(config := folder / CONFIG):
        return False
    has_parts = kind_of(folder / DATA) and kind_of(folder / CHECKPOINTS)
    if has_parts and not kind_of(folder / _PRETRAINED_WEIGHTS):
        return True
    return config.is_file() and b'"format_version"' in read_bytes(config)


def is_repair(folder: Path) -> bool:
    return bool(kind_of(folder / REPAIR))


def unfinished_repairs(folder: Path) -> list[Path]:
    return [] if is_remote(folder) else list(folder.glob(FITTING + 12 * "[0-9a-f]"))


def is_import(folder: Path) -> bool:
    return bool(kind_of(folder / IMPORT))


def files_of(model: Path) -> list[Path]:
    """What opening a model reads, besides the parts that `model_that_has` knows."""
    if not model.is_dir():
        return [model]
    if is_import(model) or is_run(model) or kind_of(model / _PRETRAINED_WEIGHTS):
        return []
    return [model / name for name in (_PRETRAINED_GRAPH, *_PRETRAINED_CONFIGS)]


def _is_pretrained_part(folder: Path, name: str) -> bool:
    """Whether a file belongs to a model that timm or Transformers saved, whole or in shards."""
    if name == _PRETRAINED_GRAPH:  # It would be opened in place of any weights but these.
        is_part = not kind_of(folder / _PRETRAINED_WEIGHTS)
    else:
        is_part = name in _PRETRAINED_CONFIGS or bool(re.fullmatch(_PRETRAINED_SHARDS, name))
    weights = (_PRETRAINED_WEIGHTS, "pytorch_model.bin")
    files = (folder / f"{file}{end}" for file in weights for end in ("", ".index.json"))
    return is_part and any(map(kind_of, files))


def model_that_has(path: Path) -> Path | None:
    """The stored model that `path` is part of, or would be if it existed, even through a link."""
    spellings = [path] if is_remote(path) else [path, Path(os.path.realpath(path))]
    for part in (part for spelling in spellings for part in (spelling, *spelling.parents)):
        folder, name = part.parent, part.name
        if (
            (name in (*RUN_PARTS, LOCK) and is_run(folder))
            or (re.fullmatch(f"{REPAIR}|{REPAIR_ARRAYS}|{ATTACHMENT}", name) and is_repair(folder))
            or (re.fullmatch(f"{IMPORT}|{IMPORT_ARRAYS}|{ATTACHMENT}", name) and is_import(folder))
            or _is_pretrained_part(folder, name)
        ):
            return folder
    return next((x for x in spellings if x.suffix.lower() == ".safetensors" and x.is_file()), None)
