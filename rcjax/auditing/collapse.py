"""Finds a model that gives one answer to everything, and so would seem to bear any change."""

from typing import Any

import numpy as np

from rcjax.core.trees import stacked
from rcjax.evaluation.answers import answers_of, are_equal, as_text, commonest
from rcjax.evaluation.outcomes import Outcomes
from rcjax.hosts.predictor import Predictor, answers_for

_NEARLY_ALL = 0.95
_FEW = 10  # So few photos may well have one answer by chance.
_PROBES = 32


def one_answer(model: Predictor, seen: Outcomes) -> dict[str, Any] | None:
    """The answer that nearly every clean photo gets, unless the photos may have earned it.

    Without labels, photos of one class can't be told from a model that has collapsed.
    """
    clean, task = seen["none"], model.task
    usual = commonest(clean.clean)
    has_it = are_equal(task, clean.clean, usual)
    if has_it.mean() < _NEARLY_ALL:
        return None
    if clean.labelled and (deserves_other := clean.truth != usual).any():
        if has_it[deserves_other].mean() < _NEARLY_ALL:
            return None
    elif clean.labelled or len(has_it) < _FEW:
        answers = [*(outcome.answer for outcome in seen.values()), _on_blotches(model)]
        if not are_equal(task, np.concatenate(answers), usual).all():
            return None
    return {"answer": as_text(model, usual), "images": int(has_it.sum())}


def _on_blotches(model: Predictor) -> np.ndarray:
    """Its answers for pictures that have a random colour in each quarter."""
    fit = model.preprocessing
    colours = np.random.RandomState(0).randint(0, 256, (_PROBES, 2, 2, fit.channels), np.uint8)
    half = 2 * np.arange(fit.size) // fit.size
    rows = stacked(row for _, row in answers_for(model, enumerate(colours[:, half][:, :, half])))
    return answers_of(model.task, rows["logits"])
