"""Fills the templates, which hold the words of an audit."""

import re
from collections.abc import Iterable
from typing import Any

import jinja2

from rcjax.auditing import rows
from rcjax.auditing.commands import change_list
from rcjax.evaluation.intervals import SIGNIFICANCE


def paragraphs(template: str, **facts: Any) -> list[str]:
    """Fills a template in `templates/sentences/`. Each of its paragraphs becomes one line."""
    text = TEMPLATES.get_template(f"sentences/{template}.txt").render(facts)
    return [re.sub(r"\s*\n\s*", " ", x.strip()) for x in text.split("\n\n") if x.strip()]


def sentences(template: str, **facts: Any) -> str:
    return " ".join(paragraphs(template, **facts))


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else f'{noun}s'}"


def percent(fraction: float, sign: str = "") -> str:
    return f"{100 * fraction:{sign}z.1f}"


def points(change: rows.Record, sign: int) -> str:
    """Words a paired difference as a gain, or with a `sign` of -1 as a loss."""
    low, high = map(percent, sorted(sign * bound for bound in change["interval"]))
    return f"{percent(sign * change['difference'])} points (95% interval {low} to {high})"


def scoring(scores: rows.Record, score: float, images: str) -> str:
    """Words a score against labels, as what a model does."""
    if rows.metric_of(scores) == "top1":
        return f"gets {percent(score)}% of {images} right"
    return f"scores {percent(score)} in {rows.title_of(scores).replace('Mean', 'mean')} on {images}"


def described(change: str, entry: rows.Record) -> str:
    return f"{words} ({change})" if (words := entry["descriptions"][change]) else change


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rcjax.auditing"),
    autoescape=jinja2.select_autoescape(["html"]),
    extensions=["jinja2.ext.do"],
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_FILTERS = listed, counted, percent, points, scoring, described, change_list
TEMPLATES.filters |= {function.__name__: function for function in _FILTERS}
TEMPLATES.globals |= {"rows": rows, "significance": SIGNIFICANCE}
