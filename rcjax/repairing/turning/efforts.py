"""What each `--effort` spends on turns."""

from typing import NamedTuple


class Effort(NamedTuple):
    """The settings were chosen on held-out fitting photos, with a ResNet-18.

    Attributes:
      side: of DINOv2's input, or 0 to do without it.
      views: the guide's passes over a picture for quarter turns. Any angle always takes four.
      draws: the views of all the photos that the guide is fitted on, each in four quarter turns.
        Any angle takes twice as many.
      fills: see `Plan`.
      threshold: what a further try of the host must be worth; see `next_try`.
      odds: see `Turning`.
    """

    side: int
    views: int
    draws: int
    fills: int
    threshold: float
    odds: float


EFFORTS = {
    "fast": Effort(side=0, views=1, draws=900, fills=1, threshold=0.08, odds=0.75),
    "normal": Effort(side=112, views=1, draws=900, fills=1, threshold=0.08, odds=0.75),
    "best": Effort(side=140, views=4, draws=1800, fills=2, threshold=0.03, odds=0.4),
}
