"""Repairs a model, and scores it on labelled photos that are changed and saved first.

    python benchmarks/repair.py timm/resnet18.a1_in1k FIT_PHOTOS TEST_PHOTOS --seeds 2 --baselines
    python benchmarks/repair.py timm/resnet18.a1_in1k FIT_PHOTOS TEST_PHOTOS --against blur,noise

TEST_PHOTOS has a folder for each class. No model is told the change. Every result is kept under
--out as it comes, so it is safe to run again.
"""

import argparse
import json
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from measuring import measure_rcjax
from PIL import Image
from turn_baselines import most_confident, pixel_cascade

import rcjax
from rcjax.changes.names import parse_changes
from rcjax.changes.turns import TURNS
from rcjax.data.files import find_images
from rcjax.data.streaming import SkippedImages
from rcjax.hosts.classes import match_classes
from rcjax.hosts.predictor import predict_files


def remembered(file: Path, compute: Callable[..., Any], *arguments: Any) -> Any:
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(compute(*arguments)))
    return json.loads(file.read_text())


def changed_copies(photos: Path, against: str, out: Path) -> dict[str, list[str]]:
    """The files under each change, in one order."""
    files = {"none": find_images([photos])}
    for name, change in parse_changes(against).items():
        copies = [out / name / Path(file).relative_to(photos) for file in files["none"]]
        for index, (file, copy) in enumerate(zip(files["none"], copies, strict=True)):
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                picture = change.on_photo(rcjax.read_image(file), np.random.default_rng(index))
                Image.fromarray(picture).save(copy, quality=92)
        files[name] = list(map(str, copies))
    return files


def score(model: rcjax.Predictor, files: list[str], originals: np.ndarray) -> dict[str, float]:
    """Accuracy, and how often a photo's nearest neighbour among `originals` is its own."""
    rows = [row for _, row in predict_files(model, files, SkippedImages())]
    labels = match_classes([Path(file).parent.name for file in files], model.classes)
    answers = np.array([row["probabilities"].argmax() for row in rows])
    similarity = np.stack([row["embedding"] for row in rows]) @ originals.T
    nearest = (similarity / np.linalg.norm(originals, axis=1)).argmax(axis=1)
    return {"top1": np.mean(answers == labels), "retrieval": np.mean(nearest == range(len(files)))}


def time_ratios(
    host: rcjax.Predictor, model: rcjax.Predictor, files: list[str], rounds: int
) -> list[float]:
    """The two take turns, so a machine's slow spell hits both. Decoding is included."""

    def seconds(predictor: rcjax.Predictor) -> float:
        start = time.perf_counter()
        predictor.predict(files)
        return time.perf_counter() - start

    for predictor in (host, model):
        predictor.predict(files[0])  # Compiles.
    return [seconds(model) / seconds(host) for _ in range(rounds)]


def percent(fractions: Any) -> str:
    spread = f" ± {100 * statistics.stdev(fractions):.1f}" if len(fractions) > 1 else ""
    return f"{100 * statistics.fmean(fractions):.1f}{spread}"


def print_table(rows: dict[str, dict[str, str]]) -> None:
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    print(f"\n| | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells.get(column, '') for column in columns)} |")


def cells(runs: list[dict[str, Any]], host: dict[str, Any]) -> dict[str, str]:
    """A model's row, from its scores under each change for each seed."""

    def mean(run: dict[str, Any], measure: str) -> float:
        return statistics.fmean(run[name][measure] for name in host if name != "none")

    row = {name: percent([run[name]["top1"] for run in runs]) for name in host}
    before, lost = mean(host, "top1"), host["none"]["top1"] - mean(host, "top1")
    return row | {
        "changed": percent([mean(run, "top1") for run in runs]),
        "won back": percent([(mean(run, "top1") - before) / lost for run in runs]),
        "finds its original": percent([mean(run, "retrieval") for run in runs]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("fit_photos", type=Path)
    parser.add_argument("test_photos", type=Path)
    parser.add_argument("--against", default="quarter-turns")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--baselines", action="store_true", help="for quarter turns; seed 0")
    parser.add_argument("--time", nargs=2, type=int, metavar=("PHOTOS", "ROUNDS"), help="seed 0")
    parser.add_argument("--out", type=Path, default=Path("runs/repair"))
    arguments = parser.parse_args()

    files = changed_copies(arguments.test_photos, arguments.against, arguments.out / "photos")
    of_host = arguments.out / re.sub(r"\W+", "-", arguments.model)
    out, host = of_host / arguments.against, rcjax.load(arguments.model)
    originals = np.float32(
        remembered(of_host / "embeddings.json", lambda: host.embed(files["none"]).tolist())
    )

    def scores(model: rcjax.Predictor, folder: Path) -> dict[str, Any]:
        return {
            name: remembered(folder / f"{name}.json", score, model, paths, originals)
            for name, paths in files.items()
        }

    fits, repairs = [], [out / f"seed{seed}" / "model" for seed in range(arguments.seeds)]
    for seed, folder in enumerate(repairs):
        flags = [arguments.model, arguments.fit_photos, "--against", arguments.against]
        flags += ["--seed", seed, "--out", folder]
        fits.append(remembered(folder.parent / "fit.json", measure_rcjax, "repair", *flags))
    of_the_host = scores(host, of_host)
    runs = [scores(rcjax.load(folder), folder.parent) for folder in repairs]
    table = {"host": cells([of_the_host], of_the_host), "repaired": cells(runs, of_the_host)}

    models = {"repaired": rcjax.load(repairs[0])}
    if arguments.baselines:
        assert tuple(files) == TURNS, "The baselines only undo quarter turns."
        baselines = {
            "pixels, equal cost": pixel_cascade(repairs[0], equal_cost=True),
            "pixels, same thresholds": pixel_cascade(repairs[0], equal_cost=False),
            "four passes": most_confident(host),
        }
        models |= baselines
        for name, model in baselines.items():
            table[name] = cells([scores(model, out / name)], of_the_host)
    if arguments.time:
        timed, rounds = arguments.time
        changed = list(files.values())[1:]
        mixed = [changed[i % len(changed)][i] for i in range(len(files["none"]))]
        for name, model in models.items():
            for kind, paths in {"clean": files["none"], "changed": mixed}.items():
                some = np.random.default_rng(0).permutation(paths)[:timed].tolist()
                ratios = remembered(
                    out / name / f"time-{kind}.json", time_ratios, host, model, some, rounds
                )
                table[name][f"time, {kind}"] = (
                    f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
                )
    print_table(table)
    print("\nFits:", "; ".join(f"{f['seconds']:.0f} s, {f['gigabytes']:.1f} GB" for f in fits))


if __name__ == "__main__":
    main()
