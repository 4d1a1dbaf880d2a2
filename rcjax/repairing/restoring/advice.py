"""Notices a change that barely moves the host, and looks for one of its family that does."""

import logging
from collections.abc import Callable, Iterator

from rcjax.changes.change import Change
from rcjax.changes.degradation import Degradation
from rcjax.changes.names import AT_INPUT, FAMILIES, family_of, has_family, parse_changes
from rcjax.repairing.scores import Score

logger = logging.getLogger(__name__)

_BARELY, _CLEARLY = 0.03, 0.2  # In the task's distance.


def warning_for(
    name: str, change: Change, is_large: bool, trial: Callable[[Change], Score]
) -> str | None:
    """Logs the warning at once, as a fit takes minutes, and returns it, if there is one.

    `is_large` says whether the photos shrink much on their way into the host.
    """
    if (score := trial(change)).distance >= _BARELY or score.agreement < 0.9:
        return None
    text = f"{name} barely moves the model's answers on these photos"
    if has_family(name) and isinstance(change, Degradation):
        if is_large and not change.any_size:
            text += ", which are shrunk on their way into it"
        rivals = (rival for rival in _rivals(name, change, is_large) if rival != change)
        if better := next((x for x in rivals if _clearly_moves(trial(x))), None):
            text += f". Try {better.name}, which does move them"
    logger.warning("Warning: %s. The fit goes on unless you stop it.", text)
    return f"{text}."


def _clearly_moves(score: Score) -> bool:
    return score.distance > _CLEARLY or score.agreement < 0.7


def _rivals(name: str, change: Change, is_large: bool) -> Iterator[Change]:
    """The same strength first. A family doesn't say which way is stronger, so both are tried."""
    word = family_of(name)
    family, suffix = FAMILIES[word], AT_INPUT * (is_large or change.at_input_size)
    yield from parse_changes(name.removesuffix(AT_INPUT) + suffix).values()
    for strength in (family.default * factor for factor in (1, 2, 1 / 2, 4, 1 / 4)):
        if family.floor < strength < family.limit:
            yield from parse_changes(f"{word}:{strength}{suffix}").values()
