"""Regenerates a table, from its name to its files."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from rcjax.core import outputs
from rcjax.core.errors import RcjaxError, choose
from rcjax.core.formats import Format
from rcjax.papers.reproduce import filling, markdown
from rcjax.papers.reproduce.fingerprints import Fingerprints
from rcjax.papers.reproduce.planning import RECIPES, UNNAMED, Planner, recipe_for
from rcjax.papers.reproduce.tables import tables
from rcjax.searching.retrieval import retrieval_files

logger = logging.getLogger(__name__)

_MAX_SEEDS = 1_000
_FORMAT = Format(version=1, schema=dict)  # A table is only written, never read.


def reproduce(
    name: str,
    data: str,
    out: Path,
    *,
    seeds: int,
    recipe: str | None,
    small: bool,
    rows: Sequence[str],
    columns: Sequence[str] | None,
    retrieval: str | None,
    distractors: str | None,
    overrides: Mapping[str, str],
    dry_run: bool,
) -> str:
    """Returns the table as Markdown or, for a dry run, its plan."""
    choose(tables("imagenet"), name, "table")
    if not 1 <= seeds <= _MAX_SEEDS:
        raise RcjaxError(f"--seeds must be 1 or more and at most {_MAX_SEEDS:,}, not {seeds}.")
    recipe = recipe or recipe_for(data)
    choose(RECIPES, recipe, "recipe")
    table = tables(recipe)[name]
    if table.measures == ("ns",):
        columns = columns or (["alone", "distractors"] if distractors else ["alone"])
        retrieval = _check_retrieval(retrieval, distractors, columns, dry_run)
    elif retrieval or distractors:
        raise RcjaxError("--retrieval and --distractors are for the table rccnn-3 alone.")
    table = filling.select(table, rows, columns or list(table.columns))
    variants = (recipe, "small") if small else (recipe,)
    planner = Planner(table.experiment, data, out, variants, overrides, retrieval, distractors)
    jobs = filling.jobs_of(table, planner, seeds)
    fingerprints = Fingerprints()
    if dry_run:
        return f"## {table.title}\n\n{markdown.format_plan(jobs, fingerprints)}"

    for suffix in ("json", "md"):
        outputs.check_output(out / f"{name}.{suffix}", {"the data": [data]})
    filling.run_missing(jobs, fingerprints)
    content = {
        "table": name,
        "title": table.title,
        "data": data,
        "recipe": ",".join(variants),
        "overrides": dict(overrides),
        "paper_setting": table.setting,
        "columns": {key: column.label for key, column in table.columns.items()},
        "lines": filling.gather(table, planner, fingerprints),
    }
    text = markdown.format_table(content)
    files = {out / f"{name}.md": text + "\n", out / f"{name}.json": _FORMAT.text(content)}
    outputs.write_together(files, "reproduce")
    logger.info("Wrote %s.md and %s.json in %s.", name, name, out)
    return text


def _check_retrieval(
    objects: str | None, distractors: str | None, columns: Sequence[str], dry_run: bool
) -> str:
    """Checks the folders before the training, which may take days, and returns the objects'."""
    if dry_run:
        return objects or UNNAMED
    if not objects:
        raise RcjaxError("rccnn-3 needs --retrieval: a folder of UKBench's images, or of objects.")
    if "distractors" in columns and not distractors:
        raise RcjaxError("The column distractors needs --distractors: a folder of other pictures.")
    retrieval_files(objects, distractors)
    return objects
