"""Runs configs over several seeds, and prints their top-1 accuracy as a Markdown table.

    python benchmarks/compare.py rccnn:augment rccnn "rccnn method.strength=0.2" --seeds 3

A row is a config's name, then any KEY=VALUE settings. Finished runs are reused and interrupted
ones are resumed, so it is safe to run again.
"""

import argparse
import re
import statistics
import zlib
from pathlib import Path
from typing import Any

import rcjax
from rcjax.training.config.settings import update_from_text

LONGEST_NAME = 120


def run(row: str, seed: int, out: Path) -> dict[str, Any]:
    name, *settings = row.split()
    config = rcjax.get_config(name)
    update_from_text(config, dict(setting.split("=", 1) for setting in settings))
    config.seed = seed
    return rcjax.train_and_evaluate(config, out / folder_name(row, seed))


def folder_name(row: str, seed: int) -> str:
    if len(row) > LONGEST_NAME:
        row = f"{row[:LONGEST_NAME]} {zlib.crc32(row.encode()):08x}"
    return re.sub(r"[^\w.=+]+", "-", f"{row} seed{seed}")


def mean_and_spread(fractions: list[float]) -> str:
    spread = f" ± {100 * statistics.stdev(fractions):.1f}" if len(fractions) > 1 else ""
    return f"{100 * statistics.fmean(fractions):.1f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="+")
    parser.add_argument("--set", default="", help="KEY=VALUE settings for every row")
    parser.add_argument("--seeds", type=int, default=3, help="runs seeds 0 to this, less one")
    parser.add_argument("--measures", nargs="+", default=["top1"], help="keys of results.json")
    parser.add_argument("--out", type=Path, default=Path("runs/compare"))
    arguments = parser.parse_args()

    runs = {
        row: [run(f"{row} {arguments.set}", seed, arguments.out) for seed in range(arguments.seeds)]
        for row in arguments.rows
    }
    for measure in arguments.measures:
        columns = list(runs[arguments.rows[0]][0][measure])
        print(f"\n| {measure} | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
        for row, results in runs.items():
            cells = [mean_and_spread([r[measure][name] for r in results]) for name in columns]
            print(f"| `{row}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
