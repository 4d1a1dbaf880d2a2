"""How near some answers are to the host's on the same photos when they are clean."""

from typing import NamedTuple

import numpy as np

from rcjax.hosts.tasks import Answered, Task
from rcjax.repairing.parts import storable


@storable("score")
class Score(NamedTuple):
    """A fit chooses by the task's distance, which is far less noisy than the agreement."""

    agreement: float
    distance: float


def score(task: Task, clean: Answered, other: Answered) -> Score:
    agreement = np.mean(np.asarray(task.agrees(clean, other)))
    return Score(float(agreement), float(task.distance(clean, other).mean()))
