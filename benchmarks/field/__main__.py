"""Repairs a model from field photos under ImageNet-C's corruptions, and scores it on others.

    python -m benchmarks.field timm/resnet18.a1_in1k FIT_PHOTOS TEST_PHOTOS
    python -m benchmarks.field MODEL FIT_PHOTOS TEST_PHOTOS --jobs snow,fog,none common caltech/

A job is a corruption, several that are mixed in one field, "common", or a folder of clean photos of
other subjects. TEST_PHOTOS has a folder for each WordNet id. Every result is kept under --out as it
comes, so it is safe to run again.
"""

import argparse
import csv
import json
import re
from pathlib import Path

import numpy as np

from benchmarks.field import photos
from benchmarks.measuring import measure_rcjax, remembered
from rcjax.hosts.classes import imagenet_names


def slug(name: str) -> str:
    return re.sub(r"[^\w,]+", "-", name)


class Bench:
    """Every model runs in a command of its own, as a child's peak memory counts its parent's."""

    def __init__(self, given: argparse.Namespace) -> None:
        self.model, self.side = given.model, given.scaled_side
        self.out = given.out / slug(given.model)
        self.clean, self.others = photos.divide(given.fit_photos, given.out)
        self.tests, self.copies = photos.photos_in(given.test_photos), given.out / str(self.side)

    def field(self, job: str) -> Path:
        folder, files, names = self.copies / f"field-{slug(job)}", self.others, job.split(",")
        if Path(job).is_dir():
            files, names = photos.shuffled(Path(job))[: photos.FIELD_PHOTOS], ["none"]
        photos.save_edited(files, photos.corrupted(names, self.side), folder, len(self.tests))
        return folder

    def repair(self, job: str) -> tuple[Path, list[str]]:
        """Its folder, and the cells that say what it does and what it took."""
        out = self.out / slug(job)
        flags = ["--against", job] if job == "common" else ["--like", self.field(job)]
        command = "repair", self.model, self.clean, *flags, "--out", out / "model"
        cost = remembered(out / "fit.json", measure_rcjax, *command)
        report = json.loads((out / "model/repair.json").read_text())["report"]
        groups = report["field"]["groups"] if "field" in report else [{"repair": "simulated"}]
        ways = [x["repair"] for x in groups if x.get("repair")]
        ways += ["turned back"] * ("rot90" in report["changes"])
        return out, [
            ", ".join(ways) or "nothing",
            "{seconds:.0f} s, {gigabytes:.2f} GB".format(**cost),
        ]

    def right(self, repair: Path | None, name: str) -> np.ndarray:
        """Whether a repair, or the host, gets each test photo right under a corruption."""
        file = (repair or self.out) / f"{name}.csv"
        if not file.exists():
            photos.save_edited(self.tests, photos.corrupted([name], self.side), self.copies / name)
            file.parent.mkdir(parents=True, exist_ok=True)
            model = repair / "model" if repair else self.model
            measure_rcjax("predict", model, self.copies / name, "--out", file)
        ids, rows = list(imagenet_names()), csv.DictReader(file.read_text().splitlines())
        return np.array([ids[int(x["class_index"])] == Path(x["path"]).parent.name for x in rows])


def cells(before: np.ndarray, after: np.ndarray) -> list[str]:
    """Both have a row for each corruption. The gain's standard error is over the photos."""
    gains = 100 * (after.mean(axis=0) - before.mean(axis=0))
    error = gains.std(ddof=1) / len(gains) ** 0.5
    return [
        *(f"{100 * x.mean():.1f}" for x in (before, after)),
        f"{gains.mean():+.1f} ± {error:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("fit_photos", type=Path)
    parser.add_argument("test_photos", type=Path)
    parser.add_argument("--jobs", nargs="+", default=photos.CORRUPTIONS)
    parser.add_argument("--scaled-side", type=int, default=235, help="before the model crops")
    parser.add_argument("--out", type=Path, default=Path("runs/field"))
    bench, alone = Bench(given := parser.parse_args()), dict[str, np.ndarray]()

    def show(*row: str) -> None:
        print(f"| {' | '.join(row)} |", flush=True)

    def show_means(job: str, scores: dict[str, np.ndarray]) -> None:
        kinds = {"imitated": photos.IMITATED, "not imitated": photos.NOT_IMITATED, "all": scores}
        for title, names in kinds.items():
            if some := [scores[name] for name in names if name in scores and name != "none"]:
                show(job, f"mean of {len(some)}, {title}", *cells(*np.stack(some, axis=1)))

    show("field", "test", "host", "repair", "gain", "clean", "how", "fit")
    for job in given.jobs:
        repair, facts = bench.repair(job)
        if Path(job).is_dir():
            show(job, "", "", "", "", "", *facts)
            continue
        names = photos.CORRUPTIONS if job == "common" else job.split(",")
        scores = {
            name: np.array([bench.right(x, name) for x in (None, repair)])
            for name in ("none", *names)
        }
        clean = f"{100 * np.diff(scores.pop('none').mean(axis=1)).item():+.1f}"
        for name, both in scores.items():
            show(job, name, *cells(*both[:, None]), clean, *facts)
        if len(scores) > 1:
            show_means(job, scores)
        else:
            alone |= scores
    show_means("each by itself", alone)


if __name__ == "__main__":
    main()
