"""Times whole commands, start-up included, in turns with a baseline.

    python -m benchmarks.commands checkout OLDER_CLONE audit MODEL --data PHOTOS --out report/
    python -m benchmarks.commands predict MODEL.onnx PHOTOS

The first runs any rcjax command with this code and with another clone's, in an empty folder, so
give it absolute paths. The second is for an ImageNet classifier of 224 px, with a free batch.
"""

import argparse
import csv
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.measuring import measure, measure_rcjax

_RCJAX = "import sys; from rcjax.cli import main; sys.exit(main())"
_IMAGENET = "--size", 224, "--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"

Side = Callable[[], dict[str, float]]


def against_checkout(other: Path, command: list[str], scratch: Path) -> dict[str, Side]:
    def side(name: str, clone: Path) -> Side:
        paths = {"PYTHONPATH": clone.resolve(), "JAX_COMPILATION_CACHE_DIR": scratch / name}
        environment = os.environ | {key: str(path) for key, path in paths.items()}
        return lambda: measure(
            [sys.executable, "-c", _RCJAX, *command],
            env=environment,
            cwd=tempfile.mkdtemp(dir=scratch),
        )

    return {"rcjax": side("ours", Path(__file__).parents[2]), str(other): side("other", other)}


def against_loop(model: Path, photos: Path, scratch: Path) -> dict[str, Side]:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(scratch / "compiled")
    measure_rcjax("import", model, *_IMAGENET, "--out", imported := scratch / "model")

    def ours() -> dict[str, float]:
        return measure_rcjax("predict", imported, photos, "--out", scratch / "ours.csv")

    def loop(batch: int) -> dict[str, float]:
        script, out = Path(__file__).with_name("plain_loop.py"), scratch / "loop.csv"
        spent = measure([sys.executable, script, model, photos, batch, out])
        if _classes(out) != _classes(scratch / "ours.csv"):
            sys.exit("The loop doesn't give rcjax's answers.")
        return spent

    return {"rcjax": ours, "loop": lambda: loop(1), "loop, in batches of 16": lambda: loop(16)}


def _classes(table: Path) -> list[str]:
    return [row["class_index"] for row in csv.DictReader(table.read_text().splitlines())]


def compare(sides: dict[str, Side], rounds: int) -> None:
    """In the first round nothing has been compiled yet. The later ones use JAX's cache."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(1, rounds + 1):
        for name, run in sides.items():
            times[name].append((spent := run())["seconds"])
            line = "{seconds:.1f} s, {gigabytes:.1f} GB; the first result at {first_result:.1f} s"
            print(f"Round {number}, {name}: {line.format(**spent)}", flush=True)
    ours, *_ = times.values()
    for name, own in list(times.items())[1:]:
        first, *later = (theirs / mine for theirs, mine in zip(own, ours, strict=True))
        print(f"Our speed against {name}: {first:.2f} in the first round", end="")
        spread = later and f"{statistics.median(later):.2f} ({min(later):.2f} to {max(later):.2f})"
        print(f", and then {spread}" if later else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    baselines = parser.add_subparsers(dest="baseline", required=True)
    checkout, predict = map(baselines.add_parser, ("checkout", "predict"))
    checkout.add_argument("clone", type=Path)
    checkout.add_argument("command", nargs=argparse.REMAINDER)
    predict.add_argument("model", type=Path)
    predict.add_argument("photos", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.baseline == "checkout":
            compare(against_checkout(given.clone, given.command, Path(scratch)), given.rounds)
        else:
            compare(against_loop(given.model, given.photos, Path(scratch)), given.rounds)


if __name__ == "__main__":
    main()
