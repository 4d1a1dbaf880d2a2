"""The parts of a report that the page, the terminal and the gate all read."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Record = Mapping[str, Any]

_MOST_COLUMNS = 4  # For outputs. More than that share one.


class Row(NamedTuple):
    """One model under one change, or at one `step` of a range. The clean row has no verdict."""

    name: str
    step: float | None
    score: float
    from_clean: Record
    images: int
    verdict: str | None

    @property
    def loss(self) -> tuple[float, ...]:
        """With the ends of its interval. Subtracting from 0 gives no -0."""
        low, high = self.from_clean["interval"]
        return tuple(0 - x for x in (self.from_clean["difference"], high, low))


def score_key(model: Record, change: str) -> str:
    """Pairs may have no labels, though the other photos have."""
    return "top1" if change in model.get("top1", ()) else "agreement"


def by_harm(model: Record) -> list[str]:
    """The changes that hurt and then the others, each from the greatest loss."""
    verdicts, changes = model["verdicts"], model["from_clean"]
    return sorted(verdicts, key=lambda x: (verdicts[x] != "hurts", changes[x]["difference"]))


def change_rows(model: Record) -> Iterator[Row]:
    """The clean row, and then the changes from the most harmful, each range with its steps."""
    for name in ("none", *by_harm(model)):
        score = score_key(model, name)
        value, change, images = (model[key][name] for key in (score, "from_clean", "images"))
        yield Row(name, None, value, change, images, model["verdicts"].get(name))
        if curve := model["curves"].get(name):
            steps = zip(
                *(curve[x] for x in ("values", score, "from_clean", "verdicts")), strict=True
            )
            for step, value, change, verdict in steps:
                yield Row(f"{name} at {step:g}", step, value, change, curve["images"], verdict)


def mean_changes(model: Record) -> dict[str, dict[str, str]]:
    """Further columns of a model's table, as [heading][change]. A classifier has none."""
    outputs, columns = model.get("outputs", ()), {}
    if 0 < len(outputs) <= _MOST_COLUMNS:
        for place, output in enumerate(outputs):
            columns[f"Δ {output}"] = {name: x[place] for name, x in model["mean_changes"].items()}
    elif outputs:
        columns["Δ"] = model["mean_change"]
    return {
        heading: {name: f"{x:.3g}" for name, x in column.items() if name != "none"}
        for heading, column in columns.items()
    }


def shippings(report: Record) -> list[Record]:
    return [each["shipping"] for each in report["comparisons"] if "shipping" in each]


def replaced_hosts(report: Record) -> set[str]:
    """Those whose repair is worth shipping, so that their own advice matters no more."""
    return {shipping["host"] for shipping in shippings(report) if shipping["worth_shipping"]}
