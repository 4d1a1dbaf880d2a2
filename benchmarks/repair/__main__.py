"""Repairs a model, and scores it on labelled photos that are changed and saved first.

    python -m benchmarks.repair timm/resnet18.a1_in1k FIT_PHOTOS TEST_PHOTOS --baselines
    python -m benchmarks.repair timm/resnet18.a1_in1k FIT_PHOTOS TEST_PHOTOS --against rotation

TEST_PHOTOS has a folder for each class. No model is told the change. Every result is kept under
--out as it comes, so it is safe to run again.
"""

import argparse
import re
from pathlib import Path
from typing import Any

import numpy as np

import rcjax
from benchmarks.measuring import measure_rcjax, remembered
from benchmarks.repair import timing
from benchmarks.repair.baselines import baselines, turned_back_by
from benchmarks.repair.photos import Copies, changed_copies, some_of
from benchmarks.repair.scores import Answers, Run, answers, cells
from rcjax.changes.turns import TURNS
from rcjax.hosts.classes import match_classes


def run_of(model: rcjax.Predictor, sets: dict[str, Copies], out: Path) -> Run:
    return {name: answers(model, each.files, out / f"{name}.npz") for name, each in sets.items()}


def tries_of(host: rcjax.Predictor, own: Run, sets: dict[str, Copies], out: Path) -> Any:
    """A photo's other quarter turns are among the saved copies. Tilted ones get eight tries."""
    if tuple(sets) == TURNS:
        return {name: [own[TURNS[(q - n) % 4]] for n in range(4)] for q, name in enumerate(TURNS)}
    runs = [own, *(run_of(turned_back_by(host, x), sets, out / str(x)) for x in range(45, 360, 45))]
    tries: dict[str, list[Answers]] = {name: [run[name] for run in runs] for name in sets}
    return tries


def times(
    host: rcjax.Predictor, folder: Path, sets: dict[str, Copies], size: int, rounds: int
) -> Any:
    model, rng = rcjax.load(folder / "model"), np.random.default_rng(0)
    clean = rng.permutation(sets["none"].files)[:size].tolist()
    changed = [x for n, each in sets.items() if n not in ("none", "uncut") for x in each.files]
    changed = rng.permutation(changed)[:size].tolist()
    rcjax.export(model, exported := folder / "model.onnx")
    both = clean[::2] + changed[::2]
    return {
        "time, clean": timing.against_host(host, model, clean, rounds),
        "time, changed": timing.against_host(host, model, changed, rounds),
        **timing.against_predict(model, exported, both, rounds),
    }


def print_table(rows: dict[str, dict[str, str]]) -> None:
    """With a column for each model, as there are many measures."""
    print(f"\n| | {' | '.join(rows)} |\n|---|{'---|' * len(rows)}")
    for measure in dict.fromkeys(measure for row in rows.values() for measure in row):
        print(f"| {measure} | {' | '.join(row.get(measure, '') for row in rows.values())} |")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("fit_photos", type=Path)
    parser.add_argument("test_photos", type=Path)
    parser.add_argument("--against", default="quarter-turns")
    parser.add_argument("--score", help="other changes to score on")
    parser.add_argument("--efforts", nargs="*", default=["normal"])
    parser.add_argument("--photos", type=int, help="fit on a random so many, which the seed picks")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--baselines", action="store_true", help="for quarter-turns or rotation")
    parser.add_argument("--time", nargs=2, type=int, metavar=("PHOTOS", "ROUNDS"), help="seed 0")
    parser.add_argument("--out", type=Path, default=Path("runs/repair"))
    return parser.parse_args()


def main() -> None:
    given = parse()
    out = given.out / re.sub(r"\W+", "-", given.model) / given.against
    folders = {
        effort: [out / f"{effort}-{given.photos or 'all'}-seed{n}" for n in range(given.seeds)]
        for effort in given.efforts
    }

    def fit(effort: str, seed: int, folder: Path) -> dict[str, float]:
        photos = given.fit_photos
        photos = some_of(photos, given.photos, seed, folder / "photos") if given.photos else photos
        flags = ["--against", given.against, "--effort", effort, "--seed", seed]
        return measure_rcjax("repair", given.model, photos, *flags, "--out", folder / "model")

    # Before anything is loaded here, since a child's peak memory is never less than its parent's.
    fits = {
        effort: [remembered(x / "fit.json", fit, effort, seed, x) for seed, x in enumerate(seeds)]
        for effort, seeds in folders.items()
    }
    host, scored = rcjax.load(given.model), given.score or given.against
    side = host.preprocessing.scaled_side
    sets = changed_copies(given.test_photos, scored, side, given.out / "photos")
    hosts = (out if "uncut" in sets else out.parent) / "host"  # Tilts have their own "none".
    names = [Path(file).parent.name for file in sets["none"].files]
    labels = np.array(match_classes(names, host.classes))
    own = run_of(host, sets, hosts)
    table = {"host": cells([own], own, sets, labels)}
    for effort, seeds in folders.items():
        runs = [run_of(rcjax.load(folder / "model"), sets, folder) for folder in seeds]
        table[effort] = cells(runs, own, sets, labels)
        costs = ("{seconds:.0f} s, {gigabytes:.1f} GB".format(**each) for each in fits[effort])
        table[effort]["fit"] = "; ".join(costs)
        if given.time:
            measured = host, seeds[0], sets, *given.time
            table[effort] |= remembered(seeds[0] / "times.json", times, *measured)
    if given.baselines:
        sets.pop("uncut", None)
        for name, run in baselines(tries_of(host, own, sets, hosts)):
            table[name] = cells([run], own, sets, labels)
    print_table(table)


if __name__ == "__main__":
    main()
