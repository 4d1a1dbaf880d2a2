"""The two files of an audit."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypedDict

from rcjax.auditing.page import render_page
from rcjax.changes.change import Change
from rcjax.core import outputs
from rcjax.core.formats import Format
from rcjax.evaluation.examples import Examples
from rcjax.hosts.predictor import Predictor
from rcjax.hosts.source_files import source_files


class _Report(TypedDict):
    data: str
    quick: bool
    labelled: bool
    summary: list[str]
    models: list[dict[str, Any]]
    comparisons: list[dict[str, Any]]


_FORMAT = Format(version=1, schema=_Report)
_RECORD, _PAGE = "report.json", "report.html"


def check_folder(folder: Path, data: str | None, models: Collection[Predictor]) -> None:
    for name in (_RECORD, _PAGE):
        inputs: outputs.Inputs = {
            "the data": [data] if data else [],
            "the model": source_files(*models),
        }
        outputs.check_output(folder / name, inputs)


def write_report(
    folder: Path,
    report: dict[str, Any],
    models: Mapping[str, Predictor],
    examples: Examples,
    changes: Mapping[str, Change],
) -> None:
    page = render_page(report, models, examples, changes)
    outputs.write_together({folder / _PAGE: page, folder / _RECORD: _FORMAT.text(report)}, "audit")
