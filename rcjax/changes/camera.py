"""A camera, as the degradations that it can make, and how strong each of them usually is."""

import dataclasses
from typing import NamedTuple

import numpy as np

from rcjax.changes.change import Change, OneOf


class Fault(NamedTuple):
    """One thing that can go wrong with a photo.

    Attributes:
      word: names its family.
      strengths: five, from barely visible to extreme, for a picture of a model's usual size.
      phrase: says how such photos differ from clean ones, with {} for the strength.
      group: faults of one group are alike enough to share a correction.
    """

    word: str
    strengths: tuple[float, float, float, float, float]
    phrase: str
    group: str

    def at(self, level: float) -> float:
        """The strength at a level from 0 to 4. Equal steps in between are equal ratios."""
        return float(np.exp(np.interp(level, range(5), np.log(self.strengths))))


MAX_LEVEL = 4
USUAL_LEVELS = 1.5, 3.2

# In the order in which a camera makes them: the air, the lens, the sensor, and the software.
FAULTS = (
    Fault("haze", (0.1, 0.3, 0.5, 0.7, 0.9), "hazy", "veil"),
    Fault("motion", (2, 5, 9, 16, 32), "shaken by about {} pixels", "blur"),
    Fault("defocus", (1, 2.5, 4, 6.5, 12), "out of focus by about {} pixels", "blur"),
    Fault("blur", (0.4, 1, 1.8, 3, 7), "blurred by about {} pixels", "blur"),
    Fault("contrast", (0.9, 0.6, 0.35, 0.18, 0.05), "lower in contrast", "veil"),
    Fault("dark", (0.9, 0.6, 0.35, 0.18, 0.05), "darker", "dark"),
    Fault("bright", (1.1, 1.4, 1.9, 2.7, 5), "brighter", "colour"),
    Fault("tint", (1.08, 1.3, 1.7, 2.3, 4), "warmer", "colour"),
    Fault("tint", (0.93, 0.77, 0.59, 0.43, 0.25), "cooler", "colour"),
    Fault("shot", (4, 15, 35, 70, 160), "grainy in their bright parts", "noise"),
    Fault("noise", (0.5, 5, 20, 45, 110), "noisy by about {} levels", "noise"),
    Fault("impulse", (0.002, 0.01, 0.04, 0.1, 0.3), "specked with stuck pixels", "noise"),
    Fault("pixelate", (1.2, 1.7, 2.5, 4, 8), "pixelated in blocks of about {}", "blocks"),
    Fault("jpeg", (90, 50, 25, 12, 4), "compressed to a quality of about {}", "blocks"),
)


@dataclasses.dataclass(frozen=True)
class AnyFault(OneOf):
    """One of the `choices`, each of which is a fault at its usual strengths."""

    groups: tuple[str, ...]  # Of each choice.

    acts_on_photo = any_size = at_input_size = True

    def describe(self) -> str:
        return "one of a camera's common faults"

    def bands(self) -> list[Change]:
        def band(name: str) -> Change:
            choices = [x for x, own in zip(self.choices, self.groups, strict=True) if own == name]
            return AnyFault(f"{self.name}/{name}", tuple(choices), (name,) * len(choices))

        return [band(name) for name in dict.fromkeys(self.groups)]

    def covers(self, other: Change) -> bool:
        """It is the repair for faults that nobody has named, which are what a benchmark has."""
        return other == self or other.is_benchmark or any(x.covers(other) for x in self.choices)


def spelling(fault: Fault, low: float, high: float) -> str:
    """Its name for `--against`, with the strengths between two levels.

    >>> spelling(FAULTS[1], 2, 2), spelling(FAULTS[5], 1, 2)
    ('motion:9@input', 'dark:0.35-0.6@input')
    """
    ends = sorted({float(f"{fault.at(level):.2g}") for level in (low, high)})
    return f"{fault.word}:{'-'.join(f'{x:g}' for x in ends)}@input"
