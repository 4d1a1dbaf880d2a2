"""The results of each command, as text for the terminal."""

from typing import Any

from rcjax.core.terminal import aligned, printable

_MOST_CLASSES, _MOST_CONFUSIONS = 120, 5
_FEW_IMAGES = 100  # Below this, a 95% interval may be more than 10 points either way.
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
    if set(columns.get("top-5", {}).values()) == {1}:  # As it must be with five classes or fewer.
        del columns["top-5"]
    if "if known" in columns:  # Only lenses have a choice to make.
        columns = {"lensed" if h in ("top-1", "model") else h: c for h, c in columns.items()}
    measure = "Accuracy" if "top1" in results else "Agreement with the host's clean answer"
    names = list(next(iter(columns.values())))
    width = max(12, *map(len, names))
    lines = [
        *_by_class(results),
        f"{measure} (%) on {results['examples']:,} {results['split']} images",
        "distortion".ljust(width) + "".join(f"{heading:>10}" for heading in columns),
    ]
    for name in names:
        cells = "".join(f"{100 * column[name]:>10.1f}" for column in columns.values())
        lines.append(name.ljust(width) + cells)
    if {"R", "T", "S", "RTS"} & set(names):
        lines.append("R: rotated, T: shifted, S: scaled, RTS: all three")
    if "if known" in columns:
        lines.append("lensed: the model chooses its lens; if known: it is told the change")
    if "by_class" in results and "host" in columns:
        lines.append("host: the model that the run started from, at its own input size")
    if "by_class" in results and results["examples"] < _FEW_IMAGES:
        lines.append("These scores are rough, as so few images were held out. Add more photos.")
    if "turn_accuracy" in results:
        lines.append(f"Quarter turns told correctly: {100 * results['turn_accuracy']:.1f}%")
    return "\n".join(lines + skipped_line(results, "results.json"))


def _by_class(results: dict[str, Any]) -> list[str]:
    """A row per class, from the worst, and then the most common confusions."""
    if not (scores := results.get("by_class")):
        return []
    classes = sorted(scores["none"], key=lambda name: sum(x[name] for x in scores.values()))
    rows = [[printable(c), *(f"{100 * x[c]:.0f}" for x in scores.values())] for c in classes]
    title = "Accuracy (%) by class" if "top1" in results else "Agreement (%) by the host's answer"
    lines = [f"{title}, from the worst", aligned([["class", *scores], *rows[:_MOST_CLASSES]])]
    if rows[_MOST_CLASSES:]:
        lines.append(f"The {len(rows) - _MOST_CLASSES:,} better classes are in results.json.")
    hardest = min(scores, key=lambda name: sum(scores[name].values()))
    for name in dict.fromkeys(["none", hardest]):
        if confusions := results["confusions"][name][:_MOST_CONFUSIONS]:
            where = "clean images" if name == "none" else name
            lines += ["", f"The most common confusions on {where}"]
            for x in confusions:
                label, answer = printable(x["label"]), printable(x["answer"])
                lines.append(f"{x['share']:>5.0%} of {label} is taken for {answer}")
    return [*lines, ""]


def format_retrieval(scores: dict[str, dict[str, Any]]) -> str:
    rows = [["model", *(kind.replace("_", " ") for kind in next(iter(scores.values())))]]
    for name, by_kind in scores.items():
        cells = (f"{x['score']:.3f} ± {x['standard_error']:.3f}" for x in by_kind.values())
        rows.append([name, *cells])
    return f"N-S score, of which 4 is perfect, and its standard error\n{aligned(rows)}"


def skipped_line(content: dict[str, Any], file: str) -> list[str]:
    count = len(content["skipped_images"])
    return [f"Broken images skipped: {count}, listed in {file}"] if count else []
