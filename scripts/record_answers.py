"""Records the answers of every job, to show that a change to the code leaves them as they are.

    python scripts/record_answers.py record before/ PHOTOS    # In a checkout of the old code.
    python scripts/record_answers.py record after/ PHOTOS
    python scripts/record_answers.py compare before/ after/

PHOTOS is a folder of 80 photos or more. Only the public interface is used, so any release runs it.

A model that is already in the folder is opened, and not made again. So to show that what the old
code stored still gives the same answers, copy before/ to after/ first.
"""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import rcjax

_SHORT = {"train.steps": 40, "eval.monitor_examples": 64}
_LENSES = _SHORT | {"eval.examples": 128, "host.model": "host", "data.train_examples": 512}
_RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "run": ("rccnn", _SHORT | {"data.crop": 25, "data.mirror": True, "eval.repeats": 2}),
    "ti": ("rccnn:ti,R", _SHORT | {"eval.repeats": 1}),
    "host": (
        "rccnn:plain",
        _SHORT | {"model.name": "resnet18", "model.width": 8, "data.size": 64, "train.steps": 150},
    ),
    "lenses": ("lenses:scales", _LENSES | {"method.any_angle": True}),
    "xlayer": ("lenses:xlayer,scales", _LENSES),
    "dataaug": ("lenses:dataaug,scales", _LENSES | {"method.any_angle": True, "train.steps": 10}),
}


def answers(photos: list[str]) -> Iterator[tuple[str, Any]]:
    pictures = [rcjax.read_image(photo) for photo in photos[60:80]]
    pictures += [np.rot90(picture, 1 + i % 3) for i, picture in enumerate(pictures)]
    for name, (config_name, settings) in _RUNS.items():
        config = rcjax.get_config(config_name)
        config.update_from_flattened_dict(settings)
        yield f"{name}-results", rcjax.train_and_evaluate(config, name)
        yield f"{name}-history", rcjax.measures.history(name)
        yield f"{name}-outputs", _outputs(rcjax.load(name), pictures)
    yield "lenses-small", _outputs(rcjax.load("lenses").at_size(32), pictures)

    def faded(photo: np.ndarray) -> np.ndarray:
        return photo // 3 + 170

    changes: list[Any] = ["quarter-turns,third,noise:60,dark,blur:1.5", faded]
    digits = _repaired("digits", "host", "sample", changes, seed=1)
    yield "digits-report", digits.report
    yield "digits-outputs", _outputs(digits, pictures)
    yield (
        "fast-outputs",
        _outputs(_repaired("fast", "host", "sample", "quarter-turns", effort="fast"), pictures),
    )
    models = ["host", "lenses", "digits", "run"]
    yield "audit", rcjax.audit(models, "sample", out="report", quick=True)
    yield "measures", rcjax.measures.accuracy("digits", "sample", ["half", "noise:20"], images=50)

    fixed = _repaired("fixed", "timm/resnet18.a1_in1k", photos[:60], "quarter-turns,blur")
    yield "fixed-report", fixed.report
    yield "fixed-outputs", _outputs(fixed, pictures)
    for layer in ("stage2", "stage3", "stage4"):
        yield f"fixed-{layer}", fixed.features(pictures, layer).mean(axis=-1).tolist()
    yield "search", rcjax.search(fixed, Path(photos[60]).parent, pictures[20:26], top=2)


def _repaired(out: str, *arguments: Any, **options: Any) -> Any:
    if not Path(out, "repair.json").exists():
        rcjax.repair(*arguments, out=out, **options)
    return rcjax.load(out)


def _outputs(model: Any, pictures: list[np.ndarray]) -> dict[str, Any]:
    return {
        "fingerprint": model.fingerprint,
        "probabilities": model.predict(pictures).tolist(),
        "embeddings": model.embed(pictures).tolist(),
        "changes": model.detect(pictures) if model.changes else [],
    }


def record(out: Path, photos: Path) -> None:
    files = sorted(str(file) for file in photos.resolve().rglob("*.*") if file.is_file())
    (out / "answers").mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(out):
        for name, answer in answers(files):
            Path("answers", f"{name}.json").write_text(json.dumps(answer))


def difference(a: Any, b: Any) -> float:
    """The largest between two numbers in the same place. Any other difference is infinite."""
    if isinstance(a, dict) and isinstance(b, dict):
        return difference(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
        return max(map(difference, a, b), default=0)
    if isinstance(a, float) and isinstance(b, float):
        return abs(a - b)
    return 0 if a == b else np.inf


def compare(before: Path, after: Path) -> bool:
    differences = {
        file.stem: difference(
            *(json.loads((side / "answers" / file.name).read_text()) for side in (before, after))
        )
        for file in sorted((before / "answers").iterdir())
    }
    for name, largest in differences.items():
        print(f"{name:<20}{largest or 'identical'}")
    return not any(differences.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("folders", type=Path, nargs=2)
    arguments = parser.parse_args()
    if arguments.action == "record":
        record(*arguments.folders)
    else:
        sys.exit(not compare(*arguments.folders))
