import numpy as np
import pytest

from rcjax.cli.repair_table import format_repair
from rcjax.evaluation.intervals import difference
from rcjax.evaluation.payoff import payoff

TIMES = {"none": 1.2, "rot90": 2.0}


def table(before, after, clean=80, kept=True, times=TIMES):
    """The scores are counts among 80 photos."""
    gain, loss = (
        difference(np.arange(80) < old, np.arange(80) < new)
        for old, new in [(before, after), (80, clean)]
    )
    row = {"before": before / 80, "after": after / 80, "interval": [0, 1]}
    changes = {"none": row | {"before": 1, "after": clean / 80}, "rot90": row | {"kept": kept}}
    report = {"held_out": 80, "skipped_images": [], "averages": 0, "changes": changes}
    return format_repair(report | payoff([gain], loss) | {"times": times})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((40, 72), "It is worth using: it gains 40 points"),
        ((40, 70, 70), "is worth using if more than 25% of your photos are changed"),
        ((40, 60, 60), "is not worth using, unless more than 50% of your photos are changed"),
        ((40, 72), "takes 1.2 to 2.0 times as long"),
        ((40, 43), "may not be worth using"),
        ((40, 40), "no more over its host than chance"),
        ((40, 40, 80, False), "nothing helps"),
    ],
)
def test_the_last_sentence_follows_from_the_figures(arguments, words):
    assert words in table(*arguments).splitlines()[-1]


def test_a_time_that_is_not_known_is_left_out():
    text = table(40, 72, times={"none": 1.2})
    assert "1.2x" in text and "runs disagreed" in text and "times as long" not in text
