"""An audit's scores and its decision, as text for the terminal."""

from collections.abc import Iterator
from typing import Any

from rcjax.auditing.reading import change_rows, mean_changes, replaced_hosts, shippings
from rcjax.core.terminal import aligned, printable

Record = dict[str, Any]


def format_scores(report: Record) -> str:
    """A table for each model."""
    title = "Top-1 accuracy (%)" if report["labelled"] else "Agreement (%) with the clean answer"
    tables = [f"{title} of {model['name']}\n{_table(model)}" for model in report["models"]]
    if len(set(report["models"][0]["images"].values())) > 1:
        tables.append("A loss is against the clean score on that row's own images.")
    return "\n\n".join(tables)


def _table(model: Record) -> str:
    moved = mean_changes(model)
    rows = [
        ["change", "score", "loss", "95% interval", *map(printable, moved), "images", "verdict"]
    ]
    for row in change_rows(model):
        loss, low, high = (f"{100 * x:.1f}" for x in row.loss)
        judged = [loss, f"{low} to {high}"] if row.verdict else ["", ""]
        judged += [column.get(row.name, "") for column in moved.values()]
        name = row.name if row.step is None else f"  at {row.step:g}"
        rows.append([name, f"{100 * row.score:.1f}", *judged, f"{row.images:,}", row.verdict or ""])
    note = ["Δ: the mean absolute change of an output, in the model's own units"] * bool(moved)
    return "\n".join([*map(str.rstrip, aligned(rows).splitlines()), *note])


def format_decision(report: Record) -> str:
    """Whether each repair is worth shipping, and then what hurts each model and what to do."""
    models, replaced = report["models"], replaced_hosts(report)
    paragraphs = [
        "\n".join([shipping["headline"], *map(printable, shipping["reasons"])])
        for shipping in shippings(report)
    ]
    paragraphs += [
        "\n".join(_advice(model["advice"], summary))
        for model, summary in zip(models, report["summary"], strict=False)
        if model["name"] not in replaced
    ]
    return "\n\n".join(paragraphs + report["summary"][len(models) :])


def _advice(advice: Record, summary: str) -> Iterator[str]:
    yield from (printable(advice["headline"]), summary)
    for step in advice["steps"]:
        yield f"\n{step['text']}"
        if step["command"]:
            yield f"    {step['command']}"


def format_gate(gate: Record) -> str:
    return "\n  ".join(gate_lines(gate))


def gate_lines(gate: Record) -> list[str]:
    """A headline, and then each cause of a failure."""
    least = f"{100 * gate['fail_under']:g}%"
    if gate["passed"]:
        return [f"Passed: every score is {least} or more."]
    below = [f"{x['model']} scores {x['score']:.1%} under {x['change']}." for x in gate["below"]]
    cause = "the scores can't be trusted" if gate["faults"] else f"these scores are under {least}"
    return [f"Failed: {cause}.", *map(printable, gate["faults"]), *below]
