import pytest

from rcjax.cli.repair_table import format_repair


def verdict(before, after, least_gain, clean=1.0, kept=True):
    row = {"before": before, "after": after, "interval": [0, 1], "gain": [least_gain, 1]}
    changes = {"none": row | {"before": 1, "after": clean}, "rot90": row | {"kept": kept}}
    report = {"held_out": 128, "skipped_images": [], "averages": 0, "changes": changes}
    return format_repair(report, {"none": 1.2, "rot90": 2.0}).splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((0.5, 0.9, 0.3), "It is worth using: it gains 40 points"),
        ((0.5, 0.75, 0.1, 0.9375), "if more than 20% of your photos are changed"),
        ((0.5, 0.9, 0.3), "takes 1.2 to 2.0 times as long"),
        ((0.5, 0.6, -0.05), "may not be worth using"),
        ((0.5, 0.5, -0.01, 1.0, False), "is not worth using"),
    ],
)
def test_the_last_sentence_follows_from_the_figures(arguments, words):
    assert words in verdict(*arguments)
