"""A range of strengths, such as the 1 to 4 of blur:1-4."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np

_BAND_RATIO, _MAX_BANDS = 1.5, 6
_FINE_STEP = 1 / 8  # Of a range's upper end.


@dataclasses.dataclass(frozen=True)
class Span:
    """A range of strengths. Each picture gets its own, and equal ratios are equally likely."""

    low: float
    high: float

    def at(self, place: Any) -> Any:
        """The strength for a uniform draw: `low` at 0, and `high` at 1."""
        return self.low * (self.high / self.low) ** place

    def bands(self) -> list["Span"]:
        """Splits the range into parts that are narrow enough to share one correction.

        >>> [round(band.high, 1) for band in Span(1, 4).bands()]
        [1.4, 2.0, 2.8, 4.0]
        """
        ratio = min(self.high / self.low, _BAND_RATIO**_MAX_BANDS)
        count = max(1, math.ceil(math.log(ratio, _BAND_RATIO) - 1e-9))
        ends = np.geomspace(self.low, self.high, count + 1).tolist()
        return [Span(*pair) for pair in itertools.pairwise(ends)]

    def fine_bands(self) -> list["Span"]:
        """Splits the range into parts round evenly spaced strengths, the two ends among them.

        >>> [band.high for band in Span(1, 4).fine_bands()]
        [1.25, 1.75, 2.25, 2.75, 3.25, 3.75, 4]
        """
        steps = math.ceil((1 - self.low / self.high) / _FINE_STEP)
        between = np.linspace(self.low, self.high, 2 * steps + 1)[1::2].tolist()
        return [Span(*pair) for pair in itertools.pairwise([self.low, *between, self.high])]

    def steps(self) -> list[float]:
        """Four to six evenly spaced strengths from end to end, as round as they can be.

        >>> Span(1, 4).steps(), Span(10, 50).steps()
        ([1, 2.0, 3.0, 4], [10, 20.0, 30.0, 40.0, 50])
        """

        def inner(count: int) -> list[str]:
            return [f"{x:g}" for x in np.linspace(self.low, self.high, count)[1:-1]]

        roundest = min(map(inner, (4, 5, 6)), key=lambda texts: max(map(len, texts)))
        return sorted({self.low, self.high, *map(float, roundest)})
