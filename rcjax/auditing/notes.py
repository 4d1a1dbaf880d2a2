"""Sentences on what an audit was run on, where a reader would assume otherwise."""

from collections.abc import Iterator, Mapping

from rcjax.auditing.subjects import Subject
from rcjax.auditing.words import counted
from rcjax.evaluation.examples import Examples
from rcjax.hosts.tasks import EMBEDDING, LABELS, VALUE_TOLERANCE, VALUES

_AGREEMENT = {
    LABELS: "For a model of labels, two answers agree if the same labels score over a half.",
    VALUES: "For a model of values, two answers agree if each value is within "
    f"{VALUE_TOLERANCE:g} of its standard deviation over the clean images.",
    EMBEDDING: "A model without classes answers with the clean image whose embedding is nearest.",
}


def notes(subjects: Mapping[str, Subject], examples: Examples) -> Iterator[str]:
    if examples.left_out:
        yield (
            f"Every score leaves out the {counted(examples.left_out, 'photo')} that a repair "
            "learned from."
        )
    if examples.pairs:
        yield from _on_pairs(examples.pairs, has_labels=bool(examples.classes))
    for name, subject in subjects.items():
        if subject.has_lenses and not subject.knows_its_photos:
            yield (
                f"{name} has no record of the photos that it learned from. If any are in this "
                "audit, its scores are too high."
            )
        if not examples.classes and any(map(subject.is_repair_of, subjects.values())):
            yield f"{name} is scored against its host's answers on the clean images."
    for task in dict.fromkeys(subject.predictor.task for subject in subjects.values()):
        if task in _AGREEMENT:
            yield _AGREEMENT[task]


def _on_pairs(pairs: Examples, *, has_labels: bool) -> Iterator[str]:
    if pairs.were_held_out:
        yield (
            f"The change paired is scored on the {counted(len(pairs), 'pair')} that the repair "
            "held out. It chose its settings on them, so they flatter it a little. For a stricter "
            "test, give new ones to --pairs."
        )
    else:
        left_out = f", and not on the {pairs.left_out:,} that one learned from"
        yield (
            f"The change paired is scored on pairs such as {pairs.name(pairs.indices[0])}, which "
            f"no repair has a record of{left_out * bool(pairs.left_out)}."
        )
    if has_labels and not pairs.classes:
        yield "The pairs have no labels, so their score is agreement with the clean answer."
