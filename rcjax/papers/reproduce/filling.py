"""Runs what a table lacks, and gathers its cells."""

import itertools
import logging
import statistics
from collections.abc import Sequence
from typing import Any

from rcjax.core import progress
from rcjax.core.errors import choose
from rcjax.papers.reproduce.fingerprints import Fingerprints
from rcjax.papers.reproduce.jobs import DONE, Job, Training, with_predecessors
from rcjax.papers.reproduce.planning import Planner
from rcjax.papers.reproduce.tables import Column, Row, Table, label_of

logger = logging.getLogger(__name__)


def select(table: Table, rows: Sequence[str], columns: Sequence[str]) -> Table:
    """Keeps the named columns and rows. "paper" stands for all its rows; any other name is new."""
    order = list(table.columns)
    kept = {name: choose(table.columns, name, "column") for name in columns}
    unknown = dict.fromkeys(table.measures, [None] * len(order))

    def row(name: str) -> Row:
        whole = table.rows.get(name, Row(label_of(name), name, unknown))
        paper = {m: [each[order.index(c)] for c in kept] for m, each in whole.paper.items()}
        return whole._replace(paper=paper)

    names = [name for given in rows for name in (table.rows if given == "paper" else [given])]
    return table._replace(columns=kept, rows={name: row(name) for name in names})


def jobs_of(table: Table, planner: Planner, seeds: int) -> list[Job]:
    """Each job once, in an order that fills the table with one seed before it adds another."""
    cells = itertools.product(range(seeds), table.rows.values(), table.columns.values())
    needed = (with_predecessors(planner.job(row, column, seed)) for seed, row, column in cells)
    jobs = {job.path: job for job in itertools.chain(*needed)}.values()
    # What needs no training goes first, so that its mistakes show at once.
    return sorted(jobs, key=lambda job: isinstance(job, Training) or job.after is not None)


def run_missing(jobs: Sequence[Job], fingerprints: Fingerprints) -> None:
    """Checks every job's state first, so that a clash shows before any work is done."""
    missing = [job for job in jobs if job.state(fingerprints) != DONE]
    with progress.job("Reproducing"):
        for done, job in enumerate(missing):
            logger.info("Run %d of %d: %s", done + 1, len(missing), job.path.name)
            with progress.part(1 / (len(missing) - done)):
                job.run(fingerprints)


def gather(table: Table, planner: Planner, fingerprints: Fingerprints) -> list[dict[str, Any]]:
    """A line for each row and measure, over every seed that has finished."""

    def finished(row: Row, column: Column) -> list[dict[str, Any]]:
        found: dict[Any, dict[str, Any]] = {}
        # A job that no seed changes comes up again at once.
        while (job := planner.job(row, column, len(found))).path not in found:
            if job.state(fingerprints) != DONE:
                break
            found[job.path] = job.results()
        return list(found.values())

    lines = []
    for name, row in table.rows.items():
        runs = {key: finished(row, column) for key, column in table.columns.items()}
        for measure, figures in row.paper.items():
            cells = {
                key: {"paper": figure, **_over_seeds(runs[key], measure, column)}
                for (key, column), figure in zip(table.columns.items(), figures, strict=True)
            }
            lines.append({"row": name, "label": row.label, "measure": measure, "cells": cells})
    return lines


def _over_seeds(runs: list[dict[str, Any]], measure: str, column: Column) -> dict[str, Any]:
    """A cell's statistics, over the runs that have its column. One without scale lenses may not."""
    values = [
        statistics.fmean(run[measure][key] for key in column.keys)
        for run in runs
        if run.get(measure, {}).keys() >= set(column.keys)
    ]
    return {
        "mean": statistics.fmean(values) if values else None,
        "standard_deviation": statistics.stdev(values) if len(values) > 1 else None,
        "by_seed": values,
    }
