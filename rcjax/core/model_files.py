"""The files that make up each kind of stored model."""

import os
import re
from pathlib import Path

from rcjax.core.paths import is_remote, kind_of
from rcjax.core.reaching import patiently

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
ATTACHMENT = r"host-[0-9a-f]{12}"  # A repair's copy of its host.

IMPORT = "import.json"
IMPORT_ARRAYS = r"weights-[0-9a-f]{12}\.safetensors"

PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".pth.tar", ".pt.tar", ".pkl")
MODEL_SUFFIXES = (".safetensors", ".onnx", *PICKLE_SUFFIXES)

_PRETRAINED_WEIGHTS = "model.safetensors"
_PRETRAINED_PARTS = (
    r"((pre)?processor_)?config\.json"
    r"|(model.*\.safetensors|pytorch_model.*\.bin)(\.index\.json)?"
)


def is_run(folder: Path) -> bool:
    """A model from the hub has a config.json too. A run's may have been damaged."""
    if not kind_of(config := folder / CONFIG):
        return False
    has_parts = kind_of(folder / DATA) and kind_of(folder / CHECKPOINTS)
    if has_parts and not kind_of(folder / _PRETRAINED_WEIGHTS):
        return True
    return config.is_file() and b'"format_version"' in patiently(config.read_bytes, config)


def is_repair(folder: Path) -> bool:
    return bool(kind_of(folder / REPAIR))


def is_import(folder: Path) -> bool:
    return bool(kind_of(folder / IMPORT))


def _is_pretrained(folder: Path) -> bool:
    """A folder as timm or Transformers saves one, with its weights in one file or in shards."""
    weights = (_PRETRAINED_WEIGHTS, "pytorch_model.bin")
    return any(kind_of(folder / f"{name}{end}") for name in weights for end in ("", ".index.json"))


def model_that_has(path: Path) -> Path | None:
    """The stored model that `path` is part of, or would be if it existed, even through a link."""
    spellings = [path] if is_remote(path) else [path, Path(os.path.realpath(path))]
    for part in (part for spelling in spellings for part in (spelling, *spelling.parents)):
        folder, name = part.parent, part.name
        if (
            (name in (*RUN_PARTS, LOCK) and is_run(folder))
            or (re.fullmatch(f"{REPAIR}|{REPAIR_ARRAYS}|{ATTACHMENT}", name) and is_repair(folder))
            or (re.fullmatch(f"{IMPORT}|{IMPORT_ARRAYS}|{ATTACHMENT}", name) and is_import(folder))
            or (re.fullmatch(_PRETRAINED_PARTS, name) and _is_pretrained(folder))
        ):
            return folder
    return next((x for x in spellings if x.suffix.lower() == ".safetensors" and x.is_file()), None)
