"""Finds a model that gives one answer to everything, and so would seem to bear any change."""

from typing import Any

import numpy as np

from rcjax.evaluation.agreement import agrees
from rcjax.evaluation.eval_set import open_eval_set
from rcjax.evaluation.inputs import CLEAN
from rcjax.evaluation.outcome import Outcome, Outcomes
from rcjax.evaluation.outcomes import outcomes_of
from rcjax.hosts.predictor import Predictor
from rcjax.hosts.spatial.task import SpatialTask

_NEARLY_ALL, _NEARLY_NONE = 0.95, 0.05
_FEW_IMAGES = 10  # So few may well have one answer by chance.
_PROBES = 32
_CONSTANT = 1e-3  # The relative change within which a value has hardly moved.


def one_answer(model: Predictor, outcomes: Outcomes) -> dict[str, Any] | None:
    """The answer that nearly every clean photo gets, unless the photos may have earned it.

    Without labels, photos of one class can't be told from a model that has collapsed.
    """
    clean = outcomes["none"]
    if isinstance(model.task, SpatialTask):
        return _finds_nothing(model, clean)
    usual = np.sort(clean.clean, axis=0)[len(clean.clean) // 2]  # A majority holds the median.

    def is_usual(answers: np.ndarray) -> np.ndarray:
        if model.task.has_probabilities:
            return agrees(model.task, np.broadcast_to(usual, answers.shape), answers)
        return np.isclose(answers, usual, rtol=_CONSTANT).all(axis=1)  # No spread sets a tolerance.

    has_it = is_usual(clean.clean)
    if has_it.mean() < _NEARLY_ALL:
        return None
    if clean.labelled and (deserves_other := clean.truth != usual).any():
        if has_it[deserves_other].mean() < _NEARLY_ALL:
            return None
    elif clean.labelled or len(has_it) < _FEW_IMAGES:
        answers = [*(outcome.answer for outcome in outcomes.values()), _probe(model)]
        if not is_usual(np.concatenate(answers)).all():
            return None
    return {"answer": model.task.describe(usual, model.classes), "images": int(has_it.sum())}


def _finds_nothing(model: Predictor, clean: Outcome) -> dict[str, Any] | None:
    """A detector or a segmenter has nothing to lose if it finds nothing that is right."""
    blank = [answer for answer in clean.clean if answer.is_blank]
    if len(blank) >= _NEARLY_ALL * len(clean.clean):
        return {"answer": model.task.describe(blank[0], model.classes), "images": len(blank)}
    is_wrong = clean.scores()[clean.metric] < _NEARLY_NONE
    return {"answer": None, "images": len(clean.clean)} if is_wrong else None


def _probe(model: Predictor) -> np.ndarray:
    """The model's answers for pictures that have a random colour in each quarter."""
    shape = _PROBES, 2, 2, model.preprocessing.channels
    colours = np.random.RandomState(0).randint(0, 256, shape, np.uint8)
    rows, columns = (2 * np.arange(side) // side for side in model.preprocessing.fitted_size)
    pictures = open_eval_set(colours[:, rows][:, :, columns], labels=False)
    return outcomes_of(model, pictures, [])[CLEAN].answer
