"""The results of each command, as text for the terminal."""

from typing import Any

_HEADINGS = {
    "host_top1": "host",
    "top1": "top-1",
    "top5": "top-5",
    "top1_known": "if known",
    "host_agreement": "host",
    "agreement": "model",
    "agreement_known": "if known",
}


def format_results(results: dict[str, Any]) -> str:
    """A row per distortion, and a column per measure."""
    columns = {heading: results[key] for key, heading in _HEADINGS.items() if key in results}
    if "if known" in columns:  # Only lenses have a choice to make.
        columns = {"lensed" if h in ("top-1", "model") else h: c for h, c in columns.items()}
    measure = "Accuracy" if "top1" in results else "Agreement with the host's upright answer"
    lines = [
        f"{measure} (%) on {results['examples']:,} {results['split']} images",
        f"{'distortion':<12}" + "".join(f"{heading:>10}" for heading in columns),
    ]
    for name in next(iter(columns.values())):
        lines.append(f"{name:<12}" + "".join(f"{100 * c[name]:>10.1f}" for c in columns.values()))
    if "top5" in results:
        lines.append("R: rotated, T: shifted, S: scaled, RTS: all three")
    if "if known" in columns:
        lines.append("lensed: the model chooses its lens; if known: it is told the change")
    if "turn_accuracy" in results:
        lines.append(f"Quarter turns told correctly: {100 * results['turn_accuracy']:.1f}%")
    return "\n".join(lines + _skipped(results, "results.json"))


def format_repair(report: dict[str, Any]) -> str:
    """A row per change, and what became of its lens."""
    width = 2 + max(map(len, ["change", *report["changes"]]))
    lines = [
        f"Agreement (%) with the host's answer on the clean photo, on {report['held_out']} "
        "held-out photos",
        f"{'change':<{width}}{'before':>8}{'after':>8}{'found':>8}  lens",
    ]
    for name, row in report["changes"].items():
        cells = [
            f"{100 * row[key]:.1f}" if key in row else "-" for key in ("before", "after", "found")
        ]
        if name == "none":
            lens = ""
        elif row["kept"]:
            lens = f"after {report['layer']}, ridge {row['penalty']:g}"
            lens += ", refined with TAC" * row["refined"]
        else:
            lens = "left out: it doesn't help"
        lines.append(f"{name:<{width}}{''.join(f'{cell:>8}' for cell in cells)}  {lens}".rstrip())
    lines.append("found: how often the model names the change correctly")
    if report["held_out"] < 100:
        lines.append(
            f"One photo is worth {100 / report['held_out']:.1f} points here, so these figures are "
            "rough. A repair works best with 1,000 photos."
        )
    if not any(row.get("kept") for row in report["changes"].values()):
        lines.append("No lens helps, so the stored model answers exactly as its host does.")
    return "\n".join(lines + _skipped(report, "repair.json"))


def format_audit(report: dict[str, Any]) -> str:
    """The summary, then a row per distortion and a column per model."""
    models, key = report["models"], "top1" if report["labelled"] else "agreement"
    rows = [["distortion", *(model["name"] for model in models)]]
    rows += [[name, *(f"{100 * m[key][name]:.1f}" for m in models)] for name in models[0][key]]
    title = "Top-1 accuracy (%)" if report["labelled"] else "Agreement (%) with the clean answer"
    lines = [*report["summary"], "", title, _aligned(rows)]
    return "\n".join(lines + _skipped(report, "report.json"))


def format_retrieval(scores: dict[str, dict[str, Any]]) -> str:
    rows = [["model", *(kind.replace("_", " ") for kind in next(iter(scores.values())))]]
    for name, by_kind in scores.items():
        cells = (f"{x['score']:.3f} ± {x['standard_error']:.3f}" for x in by_kind.values())
        rows.append([name, *cells])
    return f"N-S score, of which 4 is perfect, and its standard error\n{_aligned(rows)}"


def _skipped(content: dict[str, Any], file: str) -> list[str]:
    count = len(content["skipped_images"])
    return [f"Broken images skipped: {count}, listed in {file}"] if count else []


def _aligned(rows: list[list[str]]) -> str:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([r[0].ljust(first), *map(str.rjust, r[1:], others)]) for r in rows)
