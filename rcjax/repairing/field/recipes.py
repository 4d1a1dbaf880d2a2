"""Finds the camera's faults that make clean photos look most like some field photos."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from rcjax.changes.camera import FAULTS, MAX_LEVEL, Fault, spelling
from rcjax.changes.change import Change
from rcjax.changes.degradation import Degradation
from rcjax.changes.names import FAMILIES, parse_changes
from rcjax.core.progress import part
from rcjax.core.threads import cores, map_ahead
from rcjax.data.images import in_colour
from rcjax.repairing.field.looks import Looks, Squares, looks_of, whitening

_SIMULATED, _SIMULATED_FOR_SPREAD = 32, 96
_MOST_FAULTS, _FINALISTS, _FIRST_LEVELS = 5, 4, (0.3, 1.1, 2.1, 3.1)
_USUAL_TRIES = 300
_WORTHWHILE, _LEAST_GAIN = 0.85, 0.5  # A fault must leave so much of the gap, and close so much.
_NOISE, _FAINT = next(fault for fault in FAULTS if fault.word == "noise"), 0.5
_WORTH_A_RESTART = 0.5  # A second search is a second chance to fit by luck.
_CLOSE = 0.2  # Of the distance from the clean photos.
_NUDGE, _LONGEST_STEP, _SCAN = 0.25, 0.7, 0.2  # In levels.
_LEAST_SPREAD, _MOST_SPREAD = 0.3, 1.0  # In levels either way.
_ROOM_FOR_CHANCE = 1.3
_OPPOSITES = {"dark": "bright", "bright": "dark"}

Levels = Mapping[Fault, float]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Faults in a camera's order, each with its lowest and its highest level.

    Attributes:
      distance: between the clean photos' looks and the field's, in standard deviations.
      left: that distance once the clean photos have the faults.
    """

    faults: Mapping[Fault, tuple[float, float]]
    distance: float
    left: float

    @property
    def explained(self) -> float:
        return 1 - self.left / self.distance if self.faults else 0

    @property
    def change(self) -> Change | None:
        text = "+".join(spelling(fault, *ends) for fault, ends in self.faults.items())
        return next(iter(parse_changes(text).values()), None)

    @property
    def phrases(self) -> list[str]:
        return [x.phrase.format(f"{x.at(sum(ends) / 2):.2g}") for x, ends in self.faults.items()]

    def applied(self, pictures: np.ndarray, seed: int) -> np.ndarray:
        """A model's inputs, with the faults."""
        steps = [change] if (change := self.change) else []
        return _simulated(pictures, steps, seed)


def find_recipe(clean: Squares, clean_looks: Looks, field_looks: Looks, seed: int) -> Recipe:
    search = _Search(clean, clean_looks, field_looks, seed)
    levels = search.grown({})
    if levels and _NOISE not in levels and not search.is_close(levels):
        # Darkness or a blur erases the finest detail, so may only fit once noise puts it back.
        noisy = search.grown({_NOISE: _FAINT})
        levels = noisy if search.is_better(noisy, levels, _WORTH_A_RESTART) else levels
    levels = search.refined(search.refined(levels))
    ends = {fault: search.ends(levels, fault) for fault in FAULTS if fault in levels}
    return Recipe(ends, search.distance({}), search.distance(levels))


class _Search:
    """Looks are whitened, so a gap is a squared Mahalanobis distance."""

    def __init__(self, clean: Squares, clean_looks: Looks, field_looks: Looks, seed: int) -> None:
        self._whitening, self._seed = whitening(clean_looks, field_looks), seed
        self._field, looks = field_looks @ self._whitening, clean_looks @ self._whitening
        self._clean = clean[_typical_first(looks, _SIMULATED_FOR_SPREAD)]
        self._chance = sum(x.var(axis=0).sum() / len(x) for x in (looks, self._field))
        self._simulated: dict[object, Looks] = {}

    def gap(self, levels: Levels) -> float:
        return float(np.square(self._residual(levels)).sum())

    def distance(self, levels: Levels) -> float:
        """Less what sampling alone would give."""
        return max(self.gap(levels) - float(self._chance), 1e-6) ** 0.5

    def is_close(self, levels: Levels) -> bool:
        return self.distance(levels) < _CLOSE * self.distance({})

    def is_better(self, levels: Levels, simpler: Levels, share: float = _WORTHWHILE) -> bool:
        gap = self.gap(simpler)
        return self.gap(levels) < min(share * gap, gap - _LEAST_GAIN)

    def grown(self, levels: Levels) -> Levels:
        """Adds one fault at a time, while that brings simulated photos clearly nearer."""
        while len(levels) < _MOST_FAULTS:
            best = min(map(self.refined, self.extensions(levels)), key=self.gap)
            if not self.is_better(best, levels):
                break
            levels = self.pruned(self.scanned(best))
        return levels

    def extensions(self, levels: Levels) -> list[Levels]:
        """The most promising ways to add a fault."""
        used = {word for fault in levels for word in (fault.word, _OPPOSITES.get(fault.word))}
        unused = [x for x in FAULTS if x.word not in used]
        tries: list[list[Levels]]
        tries = [[{**levels, fault: level} for level in _FIRST_LEVELS] for fault in unused]
        self._simulate_all(x for some in tries for x in some)
        gap = functools.partial(self._gap_once_refined, levels)
        return sorted((min(some, key=gap) for some in tries), key=gap)[:_FINALISTS]

    def refined(self, levels: Levels) -> Levels:
        """One step of Gauss and Newton's method, if it helps."""
        if not levels:
            return levels
        step = np.linalg.lstsq(self._slopes(levels), self._residual(levels))[0]
        tries = [levels]
        for share in (1, 0.4):
            moved = [*levels.values()] + share * step.clip(-_LONGEST_STEP, _LONGEST_STEP)
            tries.append(dict(zip(levels, moved.clip(0, MAX_LEVEL).tolist(), strict=True)))
        self._simulate_all(tries)
        return min(tries, key=self.gap)

    def scanned(self, levels: Levels) -> Levels:
        """With the latest fault at its best level of all. Slopes mislead about a grid."""
        *_, latest = levels
        tries = [levels, *({**levels, latest: x} for x in np.arange(0, MAX_LEVEL, _SCAN).tolist())]
        self._simulate_all(tries)
        return min(tries, key=self.gap)

    def pruned(self, levels: Levels) -> Levels:
        """Without an earlier fault that the latest has made needless."""
        for fault in list(levels)[:-1]:
            fewer = self.refined({x: level for x, level in levels.items() if x != fault})
            if not self.is_better(levels, fewer):
                return fewer
        return levels

    def ends(self, levels: Levels, fault: Fault) -> tuple[float, float]:
        """The range of levels that would make simulated photos vary as much as the field's do."""
        reading = np.linalg.pinv(self._slopes(levels))[list(levels).index(fault)]
        field, simulated = self._field, self._looks(levels, _SIMULATED_FOR_SPREAD)
        excess = (field @ reading).var() - _ROOM_FOR_CHANCE * (simulated @ reading).var()
        spread = min(_MOST_SPREAD, np.sqrt(3 * max(0, excess)))  # As that of a uniform draw.
        spread *= spread >= _LEAST_SPREAD
        return levels[fault] - spread, levels[fault] + spread

    def _gap_once_refined(self, levels: Levels, more: Levels) -> float:
        """A new fault may need the old ones to give way, which their slopes foretell."""
        if not levels:
            return self.gap(more)
        slopes, residual = self._slopes(levels), self._residual(more)
        step = np.linalg.lstsq(slopes, residual)[0].clip(-_LONGEST_STEP, _LONGEST_STEP)
        return min(self.gap(more), np.square(residual - slopes @ step).sum())

    def _slopes(self, levels: Levels) -> np.ndarray:
        """How the mean looks move with each fault's level, [measures, faults]."""
        nudges = {x: -_NUDGE if level > MAX_LEVEL / 2 else _NUDGE for x, level in levels.items()}
        tries = {x: {**levels, x: levels[x] + nudge} for x, nudge in nudges.items()}
        self._simulate_all([levels, *tries.values()])
        here = self._residual(levels)
        return np.stack([(here - self._residual(tries[x])) / nudges[x] for x in levels], axis=1)

    def _residual(self, levels: Levels) -> np.ndarray:
        return self._field.mean(axis=0) - self._looks(levels).mean(axis=0)

    def _simulate_all(self, tries: Iterable[Levels]) -> None:
        tries = list(tries)
        with part(len(tries) / (len(tries) + _USUAL_TRIES)):  # No one knows how many will follow.
            list(map_ahead(self._looks, tries, cores()))

    def _looks(self, levels: Levels, photos: int = _SIMULATED) -> Looks:
        faults = (x for x in FAULTS if x in levels)
        steps = [Degradation(x.word, FAMILIES[x.word], x.at(levels[x])) for x in faults]
        if (key := (*steps, photos)) not in self._simulated:
            squares = _simulated(self._clean[:photos], steps, self._seed)
            self._simulated[key] = looks_of(squares) @ self._whitening
        return self._simulated[key]


def _simulated(pictures: np.ndarray, steps: Sequence[Change], seed: int) -> np.ndarray:
    def changed(place: int, picture: np.ndarray) -> np.ndarray:
        colour = in_colour(picture)
        for step in steps:  # Each has draws of its own, so adding one leaves the others' alone.
            rng = np.random.default_rng([seed, place, *step.name.encode()])
            colour = step.on_photo(colour, rng, min(picture.shape[:2]))
        is_grey = picture.shape[-1] == 1
        return colour.mean(axis=-1, keepdims=True).round().astype(np.uint8) if is_grey else colour

    return np.stack([changed(*each) for each in enumerate(pictures)])


def _typical_first(looks: Looks, count: int) -> list[int]:
    """Herding: picks photos so that the mean of the first few is always near the mean of all."""
    centred, chosen = looks - looks.mean(axis=0), list[int]()
    for _ in range(min(count, len(looks))):
        gaps = np.square(centred + centred[chosen].sum(axis=0)).sum(axis=1)
        gaps[chosen] = np.inf
        chosen.append(int(gaps.argmin()))
    return chosen
