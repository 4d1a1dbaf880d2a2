"""The judge: a logistic regression on which candidate, if any, sets a picture upright."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from rcjax.repairing.parts import storable


class Evidence(NamedTuple):
    """What is known of each picture's candidates.

    Attributes:
      proposed: the guide's log-probabilities.
      tried: the candidates that the host has been run on.
      cues: measures of how upright the picture looked to the host in each of those.
    """

    proposed: Float[Array, "batch candidates"]
    tried: Bool[Array, "batch candidates"]
    cues: Float[Array, "batch candidates cues"]


@storable("judge")
class Judge(NamedTuple):
    """The regression's weights.

    Attributes:
      cues: of each cue.
      usual: of its mean over the candidates tried. A photo that looks upright in every try says
        little for any of them.
      proposed: of the guide's log-probability, for a tried and an untried candidate.
      bias: of each candidate, once tried.
    """

    cues: Float[Array, "cues"]
    usual: Float[Array, "cues"]
    proposed: Float[Array, "2"]
    bias: Float[Array, "candidates"]

    def __call__(self, evidence: Evidence) -> Float[Array, "batch candidates"]:
        """Logits. The order of those tried doesn't change when others are tried."""
        proposed, tried, cues = evidence
        usual = jnp.mean(cues @ self.usual, axis=1, where=tried, keepdims=True)
        seen = cues @ self.cues + usual + self.proposed[0] * proposed + self.bias[None]
        return jnp.where(tried, seen, self.proposed[1] * proposed)
