"""Whether the scores are high enough for a user's own checks, and can be trusted to say so."""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

from rcjax.auditing.rows import Record, metric_of, shippings, table_rows
from rcjax.core.errors import RcjaxError
from rcjax.core.paths import as_path, kind_of
from rcjax.data.sources import is_packed
from rcjax.evaluation.eval_set import EvalSet
from rcjax.evaluation.pairs import PAIRED
from rcjax.evaluation.splits import open_splits, splits_of, tables_in

_MAX_MISSING = 0.1  # Of the images, that may be broken or lack a label.
_OR_AGREEMENT = "or pass --no-labels (labels=False in Python) to check agreement instead."


def as_threshold(value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise RcjaxError(f"fail_under is a score from 0 to 1, such as 0.7, not {value!r}.")
    return float(value)


def check_labels(source: str, data: EvalSet) -> None:
    """Refuses data that would be scored without its labels, or on only the part that has them."""
    is_folder = not is_packed(source) and kind_of(as_path(source)) == "folder"
    if data.annotations:
        if (count := data.dataset(True).size - len(data)) > _MAX_MISSING * (count + len(data)):
            raise RcjaxError(
                f"--fail-under can't vouch for a score, as {count:,} of the images to test on have "
                f"no label. Label or remove them, {_OR_AGREEMENT}"
            )
    elif not data.classes:
        for table in tables_in(as_path(source)) if is_folder else ():
            raise RcjaxError(
                f"--fail-under can't vouch for a score, as no labels could be read from {table}. "
                f"Mend them, {_OR_AGREEMENT}"
            )
    elif audited := data.dataset(True).paths:
        splits = splits_of(open_splits(source, labels=False)(True))
        held_out = [x.paths or () for name, x in splits.items() if name != "train"]
        held_out = held_out or [splits["train"].paths or ()]
        files = next((files for files in held_out if audited[0] in files), held_out[-1])
        labelled = {file for x in splits_of(data.source).values() for file in x.paths or ()}
        missing = [file for file in files if file not in labelled]
        if len(missing) > _MAX_MISSING * len(files):
            raise RcjaxError(
                f"--fail-under can't vouch for a score, as {len(missing):,} of the {len(files):,} "
                f"images to test on have no label, such as {missing[0]}. Label or remove them, "
                f"{_OR_AGREEMENT}"
            )


def gate(report: Record, data: EvalSet, least: float) -> dict[str, Any]:
    """Checks every score. A host is exempt if its repair is audited, as it is only a baseline."""
    hosts = {shipping["host"] for shipping in shippings(report)}
    models = [model for model in report["models"] if model["name"] not in hosts]
    below = [
        {"model": model["name"], "change": row.name, "score": row.score}
        for model in models
        for row in table_rows(model)
        if round(row.score - least, 9) < 0
    ]
    on_field = report["field"]["models"] if "field" in report else {}
    below += [
        {"model": name, "change": "the field photos", "score": scores[metric_of(scores)]}
        for name, scores in on_field.items()
        if name not in hosts and round(scores.get(metric_of(scores), 1) - least, 9) < 0
    ]
    faults = [model["advice"]["headline"] for model in models if model["one_answer"]]
    if on_field and not report["field"]["labelled"]:
        faults.append("The field photos have no labels, so there is no score on them to check.")
    faults += _broken(models[0]["images"], data)
    return {"fail_under": least, "passed": not below + faults, "below": below, "faults": faults}


def _broken(images: Mapping[str, int], data: EvalSet) -> Iterator[str]:
    for noun, change, some in ("images", "none", data), ("pairs", PAIRED, data.pairs):
        broken = len(some.skipped.names()) if some else 0
        if broken > _MAX_MISSING * (total := broken + images.get(change, 0)):
            yield f"{broken:,} of {total:,} {noun} can't be read."
