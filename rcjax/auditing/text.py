"""Lays out an audit's scores and its decision for the terminal."""

from collections.abc import Container, Iterator

from rcjax.auditing.corruptions import grid_rows
from rcjax.auditing.rows import (
    Record,
    output_columns,
    replaced_hosts,
    shippings,
    table_rows,
    title_of,
)
from rcjax.auditing.wording import paragraphs, percent
from rcjax.core.terminal import aligned, printable


def format_scores(report: Record) -> str:
    """A table for each model."""
    title = f"{title_of(report['models'][0])} (%)"
    title = title if report["labelled"] else "Agreement (%) with the clean answer"
    scored = [entry for entry in report["models"] if entry["verdicts"]]
    tables = [f"{title} of {entry['name']}\n{_table(entry)}" for entry in scored]
    if len(set(report["models"][0]["images"].values())) > 1:
        tables.append("A loss is against the clean score on that row's own images.")
    if scored and "field" in report:
        tables.append("Those scores are for simulated photos. What follows is about the real ones.")
    if errors := report.get("imagenet_c"):
        for name in errors["models"]:
            tables.append(f"Error (%) of {name}\n{aligned(list(grid_rows(errors, name)))}")
        tables += paragraphs("corruptions", imagenet_c=errors, labelled=report["labelled"])
    return "\n\n".join(tables)


def format_decision(report: Record, said: Container[str] = ()) -> str:
    """Whether each repair is worth shipping, and then what hurts each model and what to do.

    Paragraphs that were `said` already are left out.
    """
    entries, summary = report["models"], report["summary"]
    blocks = [report["field"]["summary"]] if "field" in report else []
    blocks += [[x["headline"], *map(printable, x["reasons"])] for x in shippings(report)]
    if "field" in report:  # The sentences on each model, and between them, are on simulated photos.
        summary = [""] * len(entries) + summary[2 * len(entries) - 1 :]
    for entry, sentences in zip(entries, summary, strict=False):
        if entry["name"] not in replaced_hosts(report):
            blocks += _advice(entry["advice"], sentences)
    parts = [*map("\n".join, blocks), *summary[len(entries) :]]
    new = [text for text in parts if text not in said]
    ending = "Otherwise, the first decision stands." if new else "The first decision stands."
    return "\n\n".join(new + [ending] * (len(new) < len(parts)))


def format_gate(gate: Record) -> str:
    return "\n  ".join(map(printable, paragraphs("gate", **gate)))


def _table(entry: Record) -> str:
    moves = output_columns(entry)
    cells = [["change", "score", "loss", "95% interval", *map(printable, moves)]]
    cells[0] += ["images", "verdict"]
    for row in table_rows(entry):
        name = row.name if row.step is None else f"  at {row.step:g}"
        loss = [percent(row.loss), " to ".join(map(percent, row.loss_interval))]
        cells.append([name, percent(row.score), *(loss if row.verdict else ["", ""])])
        cells[-1] += [column.get(row.name, "") for column in moves.values()]
        cells[-1] += [f"{row.images:,}", row.verdict or ""]
    lines = [line.rstrip() for line in aligned(cells).splitlines()]
    if moves:
        lines.append("Δ: the mean absolute change of an output, in the model's own units")
    return "\n".join(lines)


def _advice(advice: Record, summary: str) -> Iterator[list[str]]:
    yield [printable(advice["headline"]), *filter(None, [summary])]
    for step in advice["steps"]:
        yield [step["text"], f"    {step['command']}"] if step["command"] else [step["text"]]
