"""Reads a report as the rows that its tables, its sentences and the gate share."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rcjax.evaluation.outcome import METRICS

Record = Mapping[str, Any]  # A report, or a part of one.

_MAX_OUTPUT_COLUMNS = 4  # More outputs than that share one column.


class Row(NamedTuple):
    """One model under one change, or at one `step` of a range. The clean row has no verdict."""

    name: str
    step: float | None
    metric: str
    score: float
    from_clean: Record
    verdict: str | None
    images: int

    @property
    def loss(self) -> float:
        return -self.from_clean["difference"]

    @property
    def loss_interval(self) -> list[float]:
        return sorted(-bound for bound in self.from_clean["interval"])


def metric_of(scores: Record) -> str:
    """The name of the main score among a model's."""
    return next((name for name in METRICS if name in scores), "agreement")


def title_of(scores: Record) -> str:
    return METRICS.get(metric_of(scores), "Agreement with the clean answer")


def ranked_rows(entry: Record) -> list[Row]:
    """A row for each change: those that hurt and then the others, each from the greatest loss."""
    rows = (_row(entry, name) for name in entry["verdicts"])
    return sorted(rows, key=lambda row: (row.verdict != "hurts", -row.loss))


def step_rows(entry: Record, row: Row) -> Iterator[Row]:
    """The steps of a row's range, if it has one."""
    if curve := entry["curves"].get(row.name):
        columns = (curve[key] for key in ("values", row.metric, "from_clean", "verdicts"))
        for step, score, change, verdict in zip(*columns, strict=True):
            name = f"{row.name} at {step:g}"
            yield Row(name, step, row.metric, score, change, verdict, curve["images"])


def table_rows(entry: Record) -> list[Row]:
    """The clean row, and then the ranked ones, each with its steps."""
    rows = _row(entry, "none"), *ranked_rows(entry)
    return [each for row in rows for each in (row, *step_rows(entry, row))]


def output_columns(entry: Record) -> dict[str, dict[str, str]]:
    """How far the outputs move, as [heading][change]. A classifier has no such columns."""
    outputs, columns = entry.get("outputs", ()), {}
    if len(outputs) > _MAX_OUTPUT_COLUMNS:
        columns["Δ"] = entry["mean_change"]
    else:
        for place, output in enumerate(outputs):
            columns[f"Δ {output}"] = {name: x[place] for name, x in entry["mean_changes"].items()}
    return {
        heading: {name: f"{x:.3g}" for name, x in column.items() if name != "none"}
        for heading, column in columns.items()
    }


def shippings(report: Record) -> list[Record]:
    return [each["shipping"] for each in report["comparisons"] if "shipping" in each]


def replaced_hosts(report: Record) -> set[str]:
    """The hosts whose repair is worth shipping, so that their own advice matters no more."""
    return {shipping["host"] for shipping in shippings(report) if shipping["worth_shipping"]}


def _row(entry: Record, name: str) -> Row:
    metric = metric_of(entry)
    metric = metric if name in entry[metric] else "agreement"  # Pairs may lack labels.
    score, change, images = (entry[key][name] for key in (metric, "from_clean", "images"))
    return Row(name, None, metric, score, change, entry["verdicts"].get(name), images)
