"""What each `--effort` spends on turns."""

from typing import NamedTuple

from rcjax.repairing.turning.proposals import Turns


class Effort(NamedTuple):
    """The settings were chosen with a ResNet-18.

    Attributes:
      side: of DINOv2's input, or 0 to do without it.
      views: the guide's passes over a picture.
      draws: the views of all the photos that the guide is fitted on, each in four quarter turns.
      fills: see `Plan`.
      threshold: what a further try of the host must be worth; see `next_try`.
      odds: see `Turning`. Against tilts, no turn already has as large a share as all of them.
    """

    side: int
    views: int
    draws: int
    fills: int
    threshold: float
    odds: float


# For quarter turns alone, and for any angle, which one view tells poorly.
EFFORTS = {
    "fast": (Effort(0, 1, 900, 1, 0.08, 0.75), Effort(0, 4, 1800, 1, 0.08, 0)),
    "normal": (Effort(112, 1, 900, 1, 0.08, 0.75), Effort(140, 4, 1800, 2, 0.08, 0)),
    "best": (Effort(140, 4, 1800, 1, 0.03, 0.4), Effort(168, 4, 1800, 2, 0.05, -0.3)),
}


def effort_for(name: str, turns: Turns) -> Effort:
    return EFFORTS[name][bool(turns.tilts)]
