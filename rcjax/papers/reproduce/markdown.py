"""A filled table, or the plan for one, as Markdown."""

import re
from collections.abc import Sequence
from typing import Any

from rcjax.papers.reproduce.fingerprints import Fingerprints
from rcjax.papers.reproduce.jobs import Job, Training

_MEASURES = {
    "top1": "Top-1",
    "top5": "Top-5",
    "top1_known": "Top-1, given the turn",
    "turn_accuracy_by_change": "Turns told",
    "host_top5": "Top-5",
    "host_correlation": "Whole-map correlation",
    "host_channel_correlation": "Channel-mean correlation",
    "ns": "N-S score",
}


def format_table(content: dict[str, Any]) -> str:
    """A table for each measure."""
    settings = [content["recipe"], *(f"{k}={v}" for k, v in content["overrides"].items())]
    parts = [
        f"## {content['title']}",
        f"Ours is on {_escaped(content['data'])}, with the recipe {_escaped(' '.join(settings))}."
        f"\nIn brackets is the paper's, for {content['paper_setting']}. ± is the standard "
        "deviation over seeds.",
    ]
    for measure in dict.fromkeys(line["measure"] for line in content["lines"]):
        rows = [[_MEASURES[measure], "Seeds", *content["columns"].values()]]
        for line in content["lines"]:
            if line["measure"] == measure:
                cells = line["cells"].values()
                counts = [str(len(cell["by_seed"])) for cell in cells]
                seeds = counts[0] if len(set(counts)) == 1 else ", ".join(counts)
                rows.append([line["label"], seeds, *(_cell(c, measure) for c in cells)])
        parts.append(_table(rows))
    return "\n\n".join(parts)


def _cell(cell: dict[str, Any], measure: str) -> str:
    is_percentage = measure != "ns" and "correlation" not in measure

    def shown(key: str, form: str) -> str:
        if (value := cell[key]) is None:
            return ""
        return form.format(f"{100 * value:.1f}" if is_percentage else f"{value:.3f}")

    return (
        (shown("mean", "{}") or "-")
        + shown("standard_deviation", " ± {}")
        + shown("paper", " ({})")
    )


def format_plan(jobs: Sequence[Job], fingerprints: Fingerprints) -> str:
    rows, images = [["Run", "Trains", "Steps", "Batch", "Images seen", "State"]], []
    for job in jobs:
        size = ["nothing", "", "", ""]
        if isinstance(job, Training):
            config, train = job.config, job.config.train
            images.append(train.steps * train.batch_size * config.method.get("views", 1))
            what = config.method.get("name") or (
                f"{config.model.name} at {config.data.crop or config.data.size} px"
            )
            size = [what, *(f"{n:,}" for n in (train.steps, train.batch_size, images[-1]))]
        rows.append([job.path.name, *size, job.state(fingerprints)])
    return f"{_table(rows)}\n\nTraining runs: {len(images)}. Images seen in all: {sum(images):,}."


def _table(rows: list[list[str]]) -> str:
    rows = [[_escaped(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]&])", r"\\\1", " ".join(text.split()))
