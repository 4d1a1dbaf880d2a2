"""Imports many architectures, and measures their answers, their exports and their speed.

    pip install -e ".[torch]"
    python -m benchmarks.importing PHOTOS --out importing.jsonl

Each model has a process of its own. Run the command again to resume, or to print the table.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.importing import comparing
from benchmarks.measuring import measure_rcjax


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """This process stays small, since a child's peak memory is never less than its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(name: str, photos: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        arguments, pretrained = in_new_process(comparing.record_pytorch, name, photos, scratch)
        cost = measure_rcjax("import", *arguments, "--out", scratch / "model")
        measure_rcjax("export", scratch / "model", "--out", scratch / "ours.onnx")
        return {
            "name": name,
            "pretrained": pretrained,
            **cost,
            **in_new_process(comparing.compare, photos, scratch),
        }


def table(rows: list[dict[str, Any]]) -> str:
    lines = [
        "| Model | From PyTorch | Export from `predict` | ONNX Runtime, ms | `predict` | In JAX "
        "| Export | Import |",
        "|---" * 8 + "|",
    ]
    for row in rows:
        cells = [
            f"`{row['name']}`" + ("" if row["pretrained"] else " (random)"),
            *(f"{row[key]:.0e}".replace("e-0", "e-") for key in ("from_pytorch", "from_predict")),
            f"{row['runtime_ms']:.1f}",
            *(f"{row[key]:.2f}" for key in ("predict_ratio", "jax_ratio", "export_ratio")),
            f"{row['seconds']:.0f} s, {row['gigabytes']:.1f} GB",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    for key in ("predict_ratio", "jax_ratio", "export_ratio"):
        ratios = [row[key] for row in rows]
        lines.append(f"{key}: median {statistics.median(ratios):.2f}, worst {max(ratios):.2f}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--models", nargs="+", help="by default, all of those in sources.py")
    arguments = parser.parse_args()
    arguments.out.touch()
    rows = [json.loads(line) for line in arguments.out.read_text().splitlines()]
    for name in arguments.models or in_new_process(comparing.names):
        if name not in [row["name"] for row in rows]:
            rows.append(measure(name, arguments.photos))
            with arguments.out.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    print(table(rows))


if __name__ == "__main__":
    main()
