"""What a model's answers say of themselves, where there is no truth to check them against."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special, stats

from rcjax.hosts.likeness import likeness
from rcjax.hosts.tasks import Answers, Task


class Sureness(NamedTuple):
    """How a model answers a set of photos.

    Attributes:
      confidence: the probability of each answer.
      information: between a photo and its answer, in nats. It is high if the answers are sure and
        also varied, so unlike the confidence it falls when a degradation looks like one class.
    """

    confidence: Float[np.ndarray, "photos"]
    information: float

    def below(self, other: "Sureness") -> float:
        """The chance that one of these answers is less sure than one of the others."""
        wins = stats.mannwhitneyu(other.confidence, self.confidence, method="asymptotic").statistic
        return float(wins) / len(self.confidence) / len(other.confidence)


def sureness_of(task: Task, answers: Answers, clean: Answers) -> Sureness:
    """A model that is no classifier answers with the `clean` photo whose embedding is nearest."""
    logits = answers.logits if task.takes_labels else likeness(answers.embedding, clean.embedding)
    chances = special.softmax(np.asarray(logits, float), axis=1)
    information = stats.entropy(chances.mean(axis=0)) - stats.entropy(chances, axis=1).mean()
    return Sureness(chances.max(axis=1), float(information))
