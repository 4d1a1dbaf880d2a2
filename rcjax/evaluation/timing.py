"""How long a model takes to answer."""

import time
from collections.abc import Sequence
from typing import Any

from rcjax.core.trees import stacked
from rcjax.data.images import Picture
from rcjax.hosts.predictor import Predictor, answers_for


def timed(model: Predictor, squares: Sequence[Picture]) -> tuple[dict[str, Any], float]:
    """The outputs of `predict` for pictures that are fitted to the model, and the seconds spent.

    A model's first call includes compiling.
    """
    start = time.perf_counter()
    answers = stacked(row for _, row in answers_for(model, enumerate(squares)))
    return answers, time.perf_counter() - start
